"""These modules tell the library's callers about failures and progress.

Each file has one job:

    errors.py       the exceptions for failures that the user can mend
    events.py       the events that a long job sends to a listener
    plain_text.py   the escaping of text from the data, for terminals and spreadsheets
"""
