"""This package displays a job's progress and results. It listens to events and never affects a job.

progress.py      the bar or the lines on standard error
dashboard.py     the live page's status, which it rewrites at every event
dashboard.html   the live page, which polls that status and draws it
plots.py         pictures of a finished run, an evaluation or a search
"""
