"""This table fixes the keys under which a checkpoint has the fields of each saved class.

The keys are part of the file format, and so never change. A field may be renamed freely: its entry
then reads `key:field`. A nested class continues its key after a dot, as in `state.iterate.w`.

A key is optional if its value may be None or its default, or if an earlier release did not write
it. Without any other key a checkpoint is refused, since a default would resume a different run.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar, get_args, get_type_hints

import numpy as np

from streamsvm.problem.certificate import DualSums
from streamsvm.reporting.errors import DamagedError
from streamsvm.solvers import (
    alm,
    barrier,
    hessian,
    hyperpass,
    newton,
    newton_direction,
    pegasos,
    stacked,
)
from streamsvm.solvers.cutting import bundle, ocas
from streamsvm.solvers.dcd import blockwise, descent, working_set
from streamsvm.solvers.kernel import conjugate, smoothing
from streamsvm.solvers.kernel import newton as kernel_newton
from streamsvm.solvers.lbfgs import estimates
from streamsvm.solvers.lbfgs import solver as lbfgs
from streamsvm.solvers.proximal import solver as proximal
from streamsvm.training.state import History, Record, SearchState, Sums
from streamsvm.training.weights import SparseWeights

Value = TypeVar("Value")


class Keys(NamedTuple):
    """These are the entries of one class, separated by spaces."""

    required: str
    optional: str = ""


KEYS: dict[type, Keys] = {
    # The parts `core` and `search`.
    Record: Keys(
        "w objective",
        "lower_bound iterations dot_products is_spent:is_at_own_limit is_crowded:exceeds_memory "
        "stride evaluations last_progress gap_at_last_progress last_rise bound_at_last_progress "
        "recent_gaps rounding_error proven",
    ),
    SparseWeights: Keys("places values length"),
    Sums: Keys("objective lower_bound iterations"),
    History: Keys("passes seconds history:table", "metrics"),
    SearchState: Keys(
        "results batch passes seconds best",
        "calibration best_weights neighbours:last_weights trend counts_weights",
    ),
    # The part `state` of each solver.
    alm.AlternatingALMState: Keys("w image", "system solve"),
    alm.AutoALMState: Keys("gap_to_halve steps_left", "gradient newton"),
    alm.NewtonALMState: Keys("w mu slack objective", "growth direction dual_gain:dual_term"),
    barrier.BarrierState: Keys("w width slack objective", "direction"),
    blockwise.BlockwiseState: Keys("iterate epoch cursor"),
    conjugate.KernelCGState: Keys("point smoothing drift direction_drift", "direction gradient"),
    hyperpass.HyperpassState: Keys("first_objective share", "point pegasos"),
    kernel_newton.KernelNewtonState: Keys("point smoothing stride steps"),
    lbfgs.LBFGSState: Keys(
        "w moments cursor passes length needs_curvature pairs products",
        "residual point scale class_sums",
    ),
    newton.PrimalNewtonState: Keys(
        "w width stride sample_steps value slack", "trial direction gram"
    ),
    ocas.CPAState: Keys("reduced best_objective"),
    ocas.OCASState: Keys("best reduced first_objective", "base"),
    pegasos.PegasosState: Keys("total mass gain:dual_term epoch cursor prior_mass", "prior"),
    proximal.ProximalState: Keys(
        "w objective damping stride rough_steps has_paused",
        "mu update_at squares origin steps changes class_sums",
    ),
    stacked.StackedState: Keys("w"),
    working_set.WorkingSetState: Keys(
        "iterate average rounds cursor judged_loss:evaluated_loss wanted_share",
        "judged:evaluated blend segments",
    ),
    # What those states hold.
    bundle.Bundle: Keys("gram gains:offsets mixture idle"),
    bundle.ReducedSolution: Keys("bundle w lower_bound"),
    descent.Iterate: Keys("w gain:dual_term imbalance", "threshold"),
    DualSums: Keys("image gain:dual_term"),
    hessian.ConjugateGradients: Keys(
        "solution residual direction scales norm target products", "negligible corner:dense_block"
    ),
    hessian.DenseBlock: Keys("places root"),
    hyperpass.BoundParts: Keys("cut aggregate tangent"),
    hyperpass.Point: Keys("w objective parts"),
    lbfgs.Point: Keys("w objective gradient"),
    newton.Trial: Keys("origin direction slope value_before", "length"),
    newton_direction.Direction: Keys("gradient vector", "solve"),
    proximal.Origin: Keys("w gradient value decrease"),
    estimates.Moments: Keys("sums squares"),
    smoothing.Point: Keys("w image"),
    smoothing.Smoothing: Keys("give:inverse_mu", "multipliers"),
}


class _Entry(NamedTuple):
    key: str
    field: str
    is_required: bool
    nested: type | None  # the saved class that the field may hold


def flatten(value: Any, prefix: str, omits_defaults: bool = False) -> dict[str, Any]:
    """Return the scalars and arrays of a saved class by their keys. None is left out."""
    flat: dict[str, Any] = {}
    for key, field, is_required, _ in _ENTRIES[type(value)]:
        item = getattr(value, field)
        is_default = np.isscalar(item) and item == getattr(type(value), field, None)
        if item is None or (omits_defaults and is_default and not is_required):
            continue
        name = f"{prefix}.{key}"
        flat |= flatten(item, name) if type(item) in KEYS else {name: item}
    return flat


def unflatten(kind: type[Value], flat: Mapping[str, Any], prefix: str) -> Value:
    """Make a saved class again from the values that `flatten` gave."""
    fields: dict[str, Any] = {}
    for key, field, is_required, nested in _ENTRIES[kind]:
        name = f"{prefix}.{key}"
        if nested and any(other.startswith(f"{name}.") for other in flat):
            fields[field] = unflatten(nested, flat, name)
        elif name in flat:
            fields[field] = flat[name]
        elif is_required:
            raise DamagedError(
                f"The checkpoint is damaged: it lacks {name}. Pass --restart to start again."
            )
    return kind(**fields)


def _entries(kind: type) -> list[_Entry]:
    """Parse the keys of a class, and check that each of its fields has one."""
    hints, entries = get_type_hints(kind), []
    for words, is_required in zip(KEYS[kind], (True, False), strict=True):
        for word in words.split():
            key, _, field = word.partition(":")
            hint = hints.pop(field or key)
            nested = next((option for option in (hint, *get_args(hint)) if option in KEYS), None)
            entries.append(_Entry(key, field or key, is_required, nested))
    assert not hints, f"{kind.__name__} has fields without a key in the table: {list(hints)}"
    return entries


_ENTRIES = {kind: _entries(kind) for kind in KEYS}
