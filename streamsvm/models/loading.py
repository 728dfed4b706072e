"""This module loads a model from a streamsvm file of any version, or from a LIBLINEAR file."""

import json
import zipfile
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from streamsvm import features
from streamsvm.features import coefficients, spreads
from streamsvm.features.columns import StoredColumns
from streamsvm.features.feature_map import Saved
from streamsvm.models import liblinear
from streamsvm.models.calibration import Sigmoids
from streamsvm.models.header import FORMAT, VERSION, new_header
from streamsvm.models.model import Model
from streamsvm.options import Label, Objective
from streamsvm.readers.npy import NpyArray
from streamsvm.reporting.errors import DamagedError, InputError, require_version
from streamsvm.system.arrays import Array
from streamsvm.system.paths import PathLike

_TEXTS = "meta", "classes"
_OF_MAPS = [name for kind in features.KINDS for name in kind.ARRAYS]
_ARRAYS = *_TEXTS, *coefficients.ARRAYS, "intercept", *_OF_MAPS, *spreads.ARRAYS
# A model is saved without compression. If someone has compressed it since, its strings may unpack
# to a fixed allowance, plus an allowance for each byte of the file.
_FREE_TEXT_BYTES, _TEXT_BYTES_PER_BYTE = 2**24, 32


def as_model(model: Model | PathLike) -> Model:
    return model if isinstance(model, Model) else load_model(model)


def load_model(path: PathLike) -> Model:
    """Read a model that `train` or `save` wrote, or one of LIBLINEAR's."""
    if not Path(path).exists():
        raise InputError(f"{path}: no such model. Check the path.")
    if liblinear.is_model(Path(path)):
        return _from_liblinear(liblinear.read(Path(path)))
    unreadable = DamagedError(f"{path} is damaged, or is not a streamsvm model. Train it again.")
    if not zipfile.is_zipfile(path):
        raise unreadable
    with Path(path).open("rb") as file:
        try:
            arrays = _read_arrays(zipfile.ZipFile(file), Path(path).stat().st_size)
            meta = json.loads(arrays["meta"].item())
            is_ours = meta["format"] == FORMAT
        except Exception as error:  # A damaged archive can fail in a dozen ways.
            raise unreadable from error
    if not is_ours:
        raise unreadable
    require_version(meta.get("version"), VERSION, f"The model {path}")
    try:
        coef, objective = (
            coefficients.from_arrays(arrays),
            Objective.from_document(meta["settings"]),
        )
        feature_map = features.restore(Saved(meta, objective, arrays, coef.shape[1]))
        if objective.l1_ratio:
            form = coefficients.in_memory_form if feature_map.has_columns else coefficients.dense
            coef = form(coef)
        found = spreads.Spreads.from_arrays(arrays, coef.shape[1])
        classes = arrays.get("classes", np.zeros(0))
        model = Model(classes, coef, arrays["intercept"], meta, feature_map, found)
        if _is_sound(model):
            return model
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        pass
    raise unreadable


def _read_arrays(archive: zipfile.ZipFile, file_bytes: int) -> dict[str, Array]:
    """Read a model's arrays, once their declared types and sizes are found plausible."""
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    members = {name: members[name] for name in _ARRAYS if name in members}
    heads = {
        name: NpyArray(archive.open(member), name, member.file_size)
        for name, member in members.items()
    }
    texts = [head for name, head in heads.items() if name in _TEXTS or head.dtype.kind in "SU"]
    if sum(head.nbytes for head in texts) > _FREE_TEXT_BYTES + _TEXT_BYTES_PER_BYTE * file_bytes:
        raise ValueError("its strings are too large for the file")
    rows = heads["coef_indptr"].size - 1 if "coef_indptr" in heads else heads["coef"].saved_shape[0]
    if not heads["intercept"].size == rows <= (heads["classes"].size if "classes" in heads else 1):
        raise ValueError("its arrays do not fit together")
    return {name: npy.read_array(archive.open(member)) for name, member in members.items()}


def _from_liblinear(contents: liblinear.Contents) -> Model:
    """Return a model with sorted classes, which breaks ties as LIBLINEAR does."""
    solver_type, labels, coef, intercept = contents
    is_joint = solver_type == liblinear.JOINT
    settings = {
        "loss": liblinear.LOSSES[solver_type],
        "intercept": "none" if intercept is None else "penalized",
        "multiclass": "crammer-singer" if is_joint else "ovr",
        "l1_ratio": float(solver_type in liblinear.L1_TYPES.values()),
    }
    intercept = np.zeros(len(coef)) if intercept is None else intercept
    columns = StoredColumns.of_model({"index_base": 1}, coef.shape[1])
    meta = new_header(settings, 1, columns.to_header(), None)
    meta["liblinear_type"] = solver_type
    if not labels:
        return Model(np.zeros(0), coef, intercept, meta, columns)
    sorting = np.argsort(labels)
    order = np.argsort(sorting).tolist()
    if len(labels) > 2:
        coef, intercept = coef[sorting], intercept[sorting]
    else:  # In LIBLINEAR a positive score means the first label, and a score of 0 the second.
        scale = (1 if order[0] else -1) * (2 if is_joint else 1)
        coef, intercept, order = scale * coef[:1], scale * intercept[:1], order[::-1]
    meta["tie_order"] = order
    return Model(np.sort(labels), coef, intercept, meta, columns)


def _is_sound(model: Model) -> bool:
    """Tell whether a loaded model's arrays and header are valid and agree with each other."""
    shapes = model.classes.shape, model.coef.shape[:-1], model.intercept.shape
    classes, outputs = len(model.classes), model.rule.outputs
    values = coefficients.values_of(model.coef)
    sigmoids = np.array(
        Sigmoids(**model.meta.get("calibration", Sigmoids.exact(outputs)._asdict()))
    )
    least = 1 if model.objective.multilabel else 2
    return bool(
        (classes == 0 if model.objective.is_regression else classes >= least)
        and shapes == ((classes,), (outputs,), (outputs,))
        and sorted(model.tie_order) == list(range(classes))
        and sigmoids.shape == (2, outputs)
        and model.coef.dtype == model.intercept.dtype == np.float64
        and all(np.isfinite(part).all() for part in (values, model.intercept, sigmoids))
        and model.meta["index_base"] in (0, 1, None)
        and model.positive in (None, *model.classes[:2].tolist())
        and all(isinstance(label, Label) for label in model.meta.get("training_classes", ()))
        and model.meta.keys() >= {"feature_map", "data", "result", "history"}
        and model.columns.suits(model.features)
    )
