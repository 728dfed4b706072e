"""`export` writes a store as text, or a model in LIBLINEAR's format, ONNX or safetensors."""

import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.features.coefficients import dense
from streamsvm.files.atomic import require_distinct
from streamsvm.files.locks import exclusive_file
from streamsvm.files.outputs import LIBLINEAR_MODEL
from streamsvm.models import liblinear, lmer_table, tensors
from streamsvm.models.loading import as_model
from streamsvm.models.model import Model
from streamsvm.models.rules import Softmax
from streamsvm.options import ExportCall, takes
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.store import export as stores

logger = logging.getLogger(__name__)

_ZIP_SIGNATURE = b"PK\x03\x04"


@takes(ExportCall)
def export(call: ExportCall) -> None:
    """Write a store as text that converts to the same store, or a model for other programs.

    A model's format is LIBLINEAR's, unless the output's name ends in .onnx or .safetensors. A
    model of gapped k-mers becomes a table of each L-mer and its weight.

    Either may be given by its path. The text of a store is LIBSVM's, or `label<TAB>sequence` lines
    for DNA. It has no place for row weights, so they go to `weight_file`. `overwrite` replaces
    text that looks like an export, though nothing shows that it is one.
    """
    if not is_model(call.store):
        stores.export(call)
        return
    if call.weight_file is not None:
        raise UsageError("--weight-file takes the weights of a store's rows. Leave it out.")
    require_distinct(output := Path(call.output), call.store)
    model = as_model(call.store)
    if tensor_format := tensors.FORMATS.get(output.suffix.lower()):
        tensor_format.export(model, output, call.resources(output))
        return
    if weights := model.feature_map.lmer_weights(model):
        lmer_table.export(model, weights, output, call)
        return
    contents = _contents(model)
    with exclusive_file(output, LIBLINEAR_MODEL) as file:
        liblinear.write(contents, file)


def is_model(source: Any) -> bool:
    """Tell whether the source is a model or the path of one, and so not a store."""
    if isinstance(source, str | os.PathLike) and Path(source).is_file():
        with Path(source).open("rb") as file:
            is_archive = file.read(4) == _ZIP_SIGNATURE
        return is_archive or liblinear.is_model(Path(source))
    return isinstance(source, Model)


def _contents(model: Model) -> liblinear.Contents:
    """Arrange a model's coefficients and labels as LIBLINEAR's file has them."""
    if reason := _inexpressible(model):
        raise InputError(f"LIBLINEAR's format cannot express this model: {reason}.")
    solver_type, order = _solver_type(model), model.tie_order
    if model.has_probabilities and liblinear.LOSSES[solver_type] != "logistic":
        logger.warning("LIBLINEAR's format has no place for the model's probabilities.")
    rows = np.column_stack([dense(model.coef), model.intercept])
    if len(order) > 2:
        rows = rows[order]
    elif order:  # LIBLINEAR gives a score of 0 to its second label.
        order = order[::-1]
        rows = rows if order[0] == 1 else -rows
        rows = np.vstack([rows, -rows]) / 2 if solver_type == liblinear.JOINT else rows
    has_none = (
        model.objective.intercept == "none" and not model.intercept.any()
    )  # Centring adds one.
    intercept = None if has_none else rows[:, -1]
    labels = [int(label) for label in model.classes[order]]
    return liblinear.Contents(solver_type, labels, rows[:, :-1], intercept)


def _inexpressible(model: Model) -> str | None:
    """Return the reason why LIBLINEAR's format cannot express the model, if there is one."""
    if reason := model.feature_map.why_not_exportable:
        return f"{reason}. Use it with streamsvm predict"
    if model.objective.multilabel:
        return "it gives a row several labels. Export it as .onnx or .safetensors"
    if model.meta["index_base"] == 0:
        return "it uses index 0. Train on data whose indices start at 1"
    for label in model.classes.tolist():
        if isinstance(label, str) or label != int(label) or not -(2**31) <= label < 2**31:
            return f"its label {label!r} is no whole number of 32 bits. Number the classes"
    return None


def _solver_type(model: Model) -> str:
    """Return LIBLINEAR's name for a solver of the model's loss, or of the nearest one it has."""
    objective = model.objective
    # Under a logistic type, LIBLINEAR would give a softmax the probabilities of one-vs-rest.
    if model.imported_type or objective.is_crammer_singer or isinstance(model.rule, Softmax):
        return model.imported_type or liblinear.JOINT
    loss = objective.loss
    if loss not in liblinear.LOSSES.values():
        loss = "squared-hinge" if objective.p == 2 else "hinge"
        logger.info(
            "LIBLINEAR has no %s loss, so the file names the %s. It predicts the same.",
            *(objective.loss, loss),
        )
    if objective.l1_ratio == 1 and loss in liblinear.L1_TYPES:
        return liblinear.L1_TYPES[loss]
    return next(name for name, type_loss in liblinear.LOSSES.items() if type_loss == loss)
