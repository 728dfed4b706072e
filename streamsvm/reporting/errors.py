"""These exceptions are for failures that the user can mend. Any other exception is a bug."""

import errno
import signal

from streamsvm.reporting.plain_text import printable_lines


class StreamSVMError(Exception):
    """This is the base class. Its message says what was found, where, and what to do."""

    def __str__(self) -> str:
        return printable_lines(super().__str__())


class UsageError(StreamSVMError, ValueError):
    """Settings are out of range, or do not go together."""


class InputError(StreamSVMError, ValueError):
    """Data cannot be read, or cannot be used for what was asked."""


class DamagedError(StreamSVMError):
    """A store, model or checkpoint is not as it was written."""


class BudgetError(StreamSVMError):
    """The memory budget is too small for the job."""

    def __init__(self, message: str, needed: int = 0) -> None:
        super().__init__(message)
        self.needed = needed  # the budget that would do, in bytes


class ClusterError(StreamSVMError):
    """A cluster cannot be reached, cannot do the job, or has gone."""


class WorkersLost(ClusterError):
    """Workers have gone, and so has the state of their rows. A job can go on with the others."""


class Interrupted(KeyboardInterrupt):
    """A signal ended the job."""

    def __init__(self, signum: int, detail: str = "") -> None:
        cause = "interrupted" if signum == signal.SIGINT else "terminated"
        super().__init__(f"{cause}; {printable_lines(detail)}" if detail else cause)
        self.signum = signum


def explanation(error: BaseException) -> str:
    """Return the sentences that tell a user why a job has ended early."""
    match error:
        case KeyboardInterrupt():
            text = str(error) if isinstance(error, Interrupted) else "interrupted"
            return f"{text[0].upper()}{text[1:]}."
        case MemoryError():
            return "The system has less free memory than the budget. Lower --memory."
        case OSError():
            where = f"{error.filename}: " if error.filename else ""
            is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            remedy = " Free some space, or put the output or --scratch on another disk."
            return f"{where}{error.strerror or error}.{remedy * is_full}"
    return str(error)


def quote(token: str) -> str:
    """Quote a piece of the input, shortened to fit in a message."""
    return repr(token if len(token) <= 40 else token[:37] + "...")


def require_version(found: object, newest: int, what: str) -> None:
    """Refuse a file whose format version this release cannot read."""
    if not isinstance(found, int) or found < 1:
        raise DamagedError(f"{what} has no valid format version; it is damaged.")
    if found > newest:
        raise InputError(
            f"{what} has format version {found}, and this release reads up to {newest}. "
            "Upgrade streamsvm."
        )
