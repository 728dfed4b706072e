"""The engine runs the solvers' passes over the data, within one memory budget.

Start with `operations.py`, which is all that a solver sees. The other files are

    backend.py       chooses threads or a cluster, plans a job's memory and opens engines
    memory.py        divides the memory budget
    coordinator.py   the engine, which serves operations in the solvers' own process
    sharing.py       joins the operations of several problems into one pass
    stacking.py      multiplies dense rows by the vectors of those problems in one product
    cost.py          predicts what sharing passes costs
    working_set.py   the rows that stay in memory between passes
    shard.py         consecutive blocks and their row state, in the process that visits them
    visits.py        visits blocks on a pool of threads, and adds up their totals
    paged.py         long vectors, in memory or in mapped files
    view.py          a store as solvers see it
    source.py        where a view's blocks come from
    folds.py         the folds of cross-validation
    cluster/         the engine on `dask.distributed`
"""
