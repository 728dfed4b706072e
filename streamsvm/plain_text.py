"""Labels and column names come from the data, so no terminal or spreadsheet may obey them."""

import re
from pathlib import Path

# Control characters, line separators, and the marks that reverse the direction of text.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_SPREADSHEETS = ".csv", ".tsv", ".xls"


def has_controls(text: str) -> bool:
    return _CONTROL.search(text) is not None


def printable(text: str) -> str:
    """One line, with each control character spelled as Python would."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def opens_in_spreadsheets(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in _SPREADSHEETS


def as_cell(text: str) -> str:
    """A line that a spreadsheet shows as one cell of text."""
    text = printable(text)
    if re.match(r"\s*[=+\-@].", text):
        text = f"'{text}"
    return '"{}"'.format(text.replace('"', '""')) if re.search('[,;"]', text) else text


def could_compute(text: str) -> bool:
    """Whether a spreadsheet would run the text, rather than only misread it as it does `-ve`."""
    return re.match(r"\s*([=@].|[+-].*[(|!=+\-*/&^])", text) is not None
