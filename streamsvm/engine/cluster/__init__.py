"""Passes on `dask.distributed`.

The *coordinator* is the process that runs the solver, and keeps the working set and the shelf. Each
worker keeps some consecutive blocks and their row state.

    connecting.py   from the flags to a backend
    local.py        starts a scheduler and workers on this machine; node.py is their program
    watched.py      the coordinator's own threads as a worker, for a dashboard without a cluster
    backend.py      divides the blocks and the memory among the group
    group.py         the workers that can do the job
    engine.py       operations, as requests to the workers
    row_state.py    the same for scatters and checkpoints
    shards.py     sends those requests; server.py answers them
    connection.py         calls to dask that end when a worker or the scheduler is lost
    actors.py      how a worker keeps something between tasks
"""
