"""Training goes from options and data, through a plan and the loop, to a model.

Start with `train.py`, which has those four steps. They are carried out by

    run.py              the checked options, the open data and its feature map
    problems.py         the problems that the options pose on that data
    label_problems.py   those of rows that have sets of labels
    number_problems.py  that of a regression
    plan.py             the solvers in order, and the memory of each
    loop.py             the loop that steps them until every problem is certified
    modelling.py        the model and the result

The loop takes groups of problems as `schedule.py` says. It keeps a `state.py`, which `resuming.py`
saves in a `checkpoint.py` under the names of `keys.py`. For a large model of many labels,
`pruning.py` drops tiny `weights.py` and keeps the rest on disk. `tune.py` is the same run with more
problems, which `search.py` poses and compares, for an L1 penalty along a `cost_path.py`.
`validation.py` scores held-out rows, with `sparse_scores.py` for a pruned model. `paths.py` names a
run's files. The `reporter.py` keeps a run's status for the displays, in the terms of
`describing.py`, by which `plot.py` also reports on a finished model.
"""
