"""Labels and names from the data are escaped, so that no terminal or spreadsheet runs them."""

import logging
import re

# This matches control characters, line separators, the marks that reverse the direction of text,
# and the surrogates that stand for the bytes of a file name that is not UTF-8.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def has_controls(text: str) -> bool:
    return _CONTROL.search(text) is not None


def printable(text: str) -> str:
    """Return the text as one line, with each control character escaped as Python would."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


class PrintableRecords(logging.Handler):
    """This handler makes the package's log records printable before any other handler gets them."""

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = printable_lines(record.getMessage()), None
        # Python prints warnings itself if there is no handler, and this one must not prevent that.
        is_alone = [*logging.getLogger("streamsvm").handlers, *logging.root.handlers] == [self]
        if is_alone and logging.lastResort and record.levelno >= logging.lastResort.level:
            logging.lastResort.handle(record)


def as_cell(text: str) -> str:
    """Return the text as a line that a spreadsheet shows as one cell of text."""
    text = printable(text)
    if re.match(r"\s*[=+\-@].", text):
        text = f"'{text}"
    return '"{}"'.format(text.replace('"', '""')) if re.search('[,;"]', text) else text


def could_compute(text: str) -> bool:
    """Tell whether a spreadsheet would run the text, and not just misread it as it does `-ve`."""
    return re.match(r"\s*([=@].|[+-].*[(|!=+\-*/&^])", text) is not None
