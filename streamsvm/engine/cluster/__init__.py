"""This package runs the engine's passes on `dask.distributed`.

The *coordinator* is the process that runs the solvers, and keeps the working set and the cutting
planes. Each *worker* keeps a *shard*, which is some consecutive blocks and their row state.

    deployment.py     starts or joins a cluster, as the options ask, and returns a backend
    local.py          runs a scheduler and workers as processes on this machine
    page_server.py    serves the live page from such a process
    dashboard.py      shows the coordinator's own threads as a worker, if there is no cluster
    backend.py        divides the blocks and the memory among the workers
    workers.py        finds the workers that can do a job
    engine.py         turns operations, scatters and checkpoints into requests to the shards
    shard_server.py   answers those requests on a worker
    connection.py     makes calls to dask that end when a worker or the scheduler is lost
    actors.py         keeps state on a worker between tasks
"""
