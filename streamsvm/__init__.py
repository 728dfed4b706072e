"""Support vector machines for data larger than RAM, with a proof of optimality."""

import logging
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, NoReturn

from streamsvm.reporting.errors import (
    BudgetError,
    ClusterError,
    DamagedError,
    InputError,
    Interrupted,
    StreamSVMError,
    UsageError,
)
from streamsvm.reporting.plain_text import PrintableRecords

if TYPE_CHECKING:
    from streamsvm.estimator import StreamSVC, StreamSVR
    from streamsvm.models.evaluation import evaluate
    from streamsvm.models.explanation import explain
    from streamsvm.models.export import export
    from streamsvm.models.loading import load_model
    from streamsvm.models.prediction import predict
    from streamsvm.store.conversion import convert
    from streamsvm.store.reading import open_store
    from streamsvm.training.plot import plot
    from streamsvm.training.train import train
    from streamsvm.training.tune import tune

__version__ = "0.1.0"
__all__ = [
    "BudgetError",
    "ClusterError",
    "DamagedError",
    "InputError",
    "Interrupted",
    "StreamSVC",
    "StreamSVMError",
    "StreamSVR",
    "UsageError",
    "convert",
    "evaluate",
    "explain",
    "export",
    "load_model",
    "open_store",
    "plot",
    "predict",
    "train",
    "tune",
]

logging.getLogger(__name__).addHandler(PrintableRecords())

# These are imported at their first use, so that `streamsvm --help` does not wait for numba or dask.
_MODULES = {
    "StreamSVC": "estimator",
    "StreamSVR": "estimator",
    "convert": "store.conversion",
    "evaluate": "models.evaluation",
    "explain": "models.explanation",
    "export": "models.export",
    "load_model": "models.loading",
    "open_store": "store.reading",
    "plot": "training.plot",
    "predict": "models.prediction",
    "train": "training.train",
    "tune": "training.tune",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if _MODULES[name] == "estimator" and find_spec("sklearn") is None:
        return _without_sklearn  # Only its use fails, and not `from streamsvm import *`.
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def _without_sklearn(*_: Any, **__: Any) -> NoReturn:
    raise ImportError("StreamSVC and StreamSVR need scikit-learn. Run: pip install scikit-learn")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
