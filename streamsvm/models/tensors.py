"""This module exports a linear model as tensors of float32, in ONNX or safetensors."""

import json
import re
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamsvm.features import coefficients
from streamsvm.files.locks import exclusive_file
from streamsvm.files.outputs import Kind
from streamsvm.models.model import Model
from streamsvm.readers.batch import FLOAT32_MAX
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.system.arrays import Array
from streamsvm.system.resources import MB, Resources, format_size

_LIBRARY_BYTES, _COPIES = 40 * MB, 5  # A library holds up to so many copies of the weights.


class TensorFormat(NamedTuple):
    name: str  # In lower case, this also names its library and our extra that installs it.
    signature: bytes  # a pattern for the start of a file that we wrote
    serialize: Callable[[Model, Array, Array, dict[str, str]], bytes]
    most_bytes: float = np.inf

    def export(self, model: Model, output: Path, resources: Resources) -> None:
        if find_spec(library := self.name.lower()) is None:
            raise UsageError(f"Writing {output} needs {library}. Run: pip install {library}")
        size = 4 * model.outputs * model.features
        if reason := self._inexpressible(model, size):
            raise InputError(
                f"{self.name} cannot express this model: {reason}. Use it with streamsvm predict."
            )
        resources.share(2 * model.nbytes + _COPIES * size + _LIBRARY_BYTES, 0, f"write {output}")
        kind = Kind(f"a model that streamsvm wrote as {self.name}", (f".{library}",), self._is_own)
        with exclusive_file(output, kind) as file:
            weight = coefficients.dense(model.coef.astype(np.float32, copy=False))
            tensors = np.ascontiguousarray(weight), model.intercept.astype(np.float32)
            file.write(self.serialize(model, *tensors, _metadata(model)))

    def _inexpressible(self, model: Model, size: int) -> str | None:
        if reason := model.feature_map.why_not_exportable:
            return reason
        if size > self.most_bytes:
            most = format_size(self.most_bytes)
            return f"its dense weights take {format_size(size)}, and a file holds {most}"
        parts = coefficients.values_of(model.coef), model.intercept
        if any(max(it.max(initial=0), -it.min(initial=0)) > FLOAT32_MAX for it in parts):
            return "its weights are too large for float32"
        return None

    def _is_own(self, path: Path) -> bool:
        with path.open("rb") as file:
            return re.match(self.signature, file.read(2**24), re.DOTALL) is not None


def _metadata(model: Model) -> dict[str, str]:
    """Return what a user of the tensors needs to know. Each value but the first is JSON."""
    settings, names = model.objective, model.columns.names
    found = {
        "classes": model.classes.tolist() or None,
        "multiclass": settings.multiclass,
        "multilabel": settings.multilabel,
        "loss": settings.loss,
        "column_names": names,
        "index_base": model.meta["index_base"],
        "calibration": model.meta.get("calibration"),
    }
    known = {key: json.dumps(value) for key, value in found.items() if value is not None}
    return {"producer": "streamsvm"} | known


def _onnx(model: Model, weight: Array, bias: Array, metadata: dict[str, str]) -> bytes:
    from streamsvm.models.onnx_graph import serialized

    return serialized(model, weight, bias, metadata)


def _safetensors(model: Model, weight: Array, bias: Array, metadata: dict[str, str]) -> bytes:
    from safetensors.numpy import save

    content: bytes = save({"weight": weight, "bias": bias}, metadata)
    return content


FORMATS = {
    # A message of protobuf holds 2 GiB, with the labels and the names of the columns.
    ".onnx": TensorFormat("ONNX", rb"\x08.\x12\x09streamsvm", _onnx, 2000 * MB),
    ".safetensors": TensorFormat("safetensors", rb'.{8}\{.*"producer":"streamsvm"', _safetensors),
}
