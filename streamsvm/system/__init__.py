"""These modules deal with the machine and the process.

Each file has one job:

    resources.py    a job's budget of memory and threads, and its scratch folder
    allocator.py    returning freed memory to the system
    threads.py      an ordered parallel map, and the threads of BLAS
    signals.py      deferring Ctrl-C and SIGTERM to a safe moment
    paths.py        paths as arguments, and the endings of file names
    arrays.py       names for array types, and two helpers that numpy lacks
"""
