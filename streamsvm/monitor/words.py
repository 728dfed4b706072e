"""This module spells a status's figures, so that the terminal and the page use the same words."""

import time
from collections.abc import Iterable, Mapping

from streamsvm.monitor.status import TimeLeft, Transfer
from streamsvm.system.resources import format_size

_NARROW = 1.5  # A range whose ends differ by less is given as one figure.
_METRICS = {"auroc": "auROC", "auprc": "auPRC", "rmse": "RMSE", "mae": "MAE", "r2": "R²"}


def duration(seconds: float) -> str:
    """Spell a measured time, as in "2.5 s", "3 min 20 s" and "2 h 5 min"."""
    if seconds < 59.5:
        return f"{seconds:.2g} s"
    minutes, rest = divmod(round(seconds), 60)
    parts = (
        (minutes, "min", rest, "s") if minutes < 60 else (minutes // 60, "h", minutes % 60, "min")
    )
    return "{} {} {} {}".format(*parts) if parts[2] else "{} {}".format(*parts)


def rough_duration(seconds: float) -> str:
    """Spell an estimated time in one unit."""
    for unit, length, most in (("s", 1, 100), ("min", 60, 180), ("h", 3600, 72)):
        if seconds < most * length:
            return f"{max(round(seconds / length), 1)} {unit}"
    return f"{seconds / 86_400:,.0f} days"


def time_left(left: TimeLeft) -> str:
    least, most = rough_duration(left.least), rough_duration(left.most)
    if left.least < 1:
        span = f"up to {most}"
    elif left.most < _NARROW * left.least or least == most:
        span = f"about {rough_duration((left.least + left.most) / 2)}"
    else:
        span = f"{least} to {most}"
    return f"{span} left" + (f", by {left.limit}" if left.limit else "")


def transfer(work: Transfer) -> str:
    whole = f" of {format_size(work.total)}" if work.total else ""
    text = f"{work.name} {format_size(work.done)}{whole} at {rate(work.bytes_per_second)}"
    if work.seconds_left is None or work.seconds_left < 1:
        return text
    return f"{text}, about {rough_duration(work.seconds_left)} of {work.name} left"


def rate(bytes_per_second: float) -> str:
    return f"{format_size(bytes_per_second)}/s"


def metric(name: str) -> str:
    return _METRICS.get(name, name.replace("_", " ").replace("-", " "))


def score(value: float, metric: str) -> str:
    return format(value, score_format(metric))


def score_format(metric: str) -> str:
    return "#.6g" if metric in ("rmse", "mae") else ".4f"  # Those have the labels' scale.


def setting(values: Mapping[str, float], names: Iterable[str]) -> str:
    return ", ".join(f"{name} = {values[name]:g}" for name in names)


def moment(seconds: float, form: str = "%d %b %H:%M:%S %Z") -> str:
    return time.strftime(form, time.localtime(seconds))
