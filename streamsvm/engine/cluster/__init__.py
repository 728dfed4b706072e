"""Passes on `dask.distributed`.

The *driver* is the process that runs the solver, and keeps the working set and the shelf. Each
worker keeps some consecutive blocks and their row state.

    connecting.py   from the flags to a backend
    local.py        starts a scheduler and workers on this machine; node.py is their program
    watched.py      the driver's own threads as a worker, for a dashboard without a cluster
    backend.py      divides the blocks and the memory among the crew
    crew.py         the workers that can do the job
    engine.py       operations, as requests to the workers
    row_state.py    the same for scatters and checkpoints
    stations.py     sends those requests; station.py answers them
    link.py         calls to dask that end when a worker or the scheduler is lost
    lockers.py      how a worker keeps something between tasks
"""
