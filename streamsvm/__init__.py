"""Support vector machines for data larger than RAM, with a proof of optimality."""

import gc
import logging
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NoReturn

from streamsvm.plain_text import PrintableRecords

__version__ = "0.1.0"

logging.getLogger(__name__).addHandler(PrintableRecords())

# Names are imported on first use, so that `streamsvm --help` does not wait for numba and dask.
_HOMES = {
    "BudgetError": "errors",
    "ClusterError": "errors",
    "DamagedError": "errors",
    "InputError": "errors",
    "Interrupted": "errors",
    "StreamSVC": "estimator",
    "StreamSVMError": "errors",
    "UsageError": "errors",
    "convert": "store.conversion",
    "evaluate": "models.evaluation",
    "export": "models.export",
    "load_model": "models.loading",
    "open_store": "store.reading",
    "plot": "training.plotting",
    "predict": "models.prediction",
    "train": "training.train",
    "tune": "tuning.tune",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "StreamSVC" and find_spec("sklearn") is None:
        return _without_sklearn  # Only its use fails, and not `from streamsvm import *`.
    was_collecting = gc.isenabled()
    gc.disable()  # Imports make many objects and little garbage.
    try:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    finally:
        # A freeze and a thaw put them in the oldest generation, which spares two collections.
        if not gc.get_freeze_count():  # The host's frozen objects must stay so.
            gc.freeze()
            gc.unfreeze()
        if was_collecting:
            gc.enable()


def _without_sklearn(*_: Any, **__: Any) -> NoReturn:
    raise ImportError("StreamSVC needs scikit-learn. Run: pip install scikit-learn")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
