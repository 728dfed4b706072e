"""This package displays a job's progress and results. It never affects a job.

A job has one `status.py`, which `watching.py` hands to each display twice a second:

    terminal.py   the bar or the lines on standard error
    page.py       the live page and the report, which are `page.html` filled in with a status
    charts.py     the geometry of that page's charts
    live.js       the script by which a browser follows the live page
    keeper.js     the script by which it reloads that page once the run has ended

`forecast.py` estimates the time left, and `words.py` spells figures for all displays alike.
`plots.py` draws pictures of a finished run, an evaluation or a search.
"""
