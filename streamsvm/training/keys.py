"""This table fixes the keys under which a checkpoint has the fields of each saved class.

The keys are part of the file format, and so never change. A field may be renamed freely: its entry
then reads `key:field`. A nested class continues its key after a dot, as in `state.iterate.w`.

A key is optional if its value may be None or its default, or if an earlier release did not write
it. Without any other key a checkpoint is refused, since a default would resume a different run.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar, get_args, get_type_hints

import numpy as np

from streamsvm.problem.certificate import Dual
from streamsvm.reporting.errors import DamagedError
from streamsvm.solvers import barrier, conjugate_gradients, newton, newton_direction, pegasos
from streamsvm.solvers.alm import alternating, automatic
from streamsvm.solvers.alm import newton as alm_newton
from streamsvm.solvers.cutting import bundle, optimized, plain
from streamsvm.solvers.dcd import descent, screening, sweeping
from streamsvm.solvers.hyperpass import bound as hyperpass_bound
from streamsvm.solvers.hyperpass import descent as hyperpass
from streamsvm.solvers.kernel import conjugate, smoothing
from streamsvm.solvers.kernel import newton as kernel_newton
from streamsvm.training.state import History, Record, SearchState, Sums

Value = TypeVar("Value")


class Keys(NamedTuple):
    required: str
    optional: str = ""


KEYS: dict[type, Keys] = {
    # The parts `core` and `search`.
    Record: Keys(
        "w objective",
        "lower_bound iterations dot_products is_spent is_crowded stride evaluations last_progress "
        "gap_at_last_progress last_rise bound_at_last_progress recent_gaps rounding_error proven",
    ),
    Sums: Keys("objective lower_bound iterations"),
    History: Keys("passes seconds history:table", "metrics"),
    SearchState: Keys(
        "results batch passes seconds best",
        "calibration best_weights neighbours:last_weights counts_weights",
    ),
    # The part `state` of each solver.
    alternating.AlternatingState: Keys("w image", "system solve"),
    automatic.AutomaticState: Keys("gap_to_halve steps_left", "gradient newton"),
    alm_newton.NewtonState: Keys("w mu slack objective", "growth direction dual_gain"),
    barrier.BarrierState: Keys("w width slack objective", "direction"),
    conjugate.ConjugateState: Keys("point smoothing drift direction_drift", "direction gradient"),
    hyperpass.HyperpassState: Keys("first_objective share", "point pegasos"),
    kernel_newton.KernelNewtonState: Keys("point smoothing stride steps"),
    newton.NewtonState: Keys("w width stride sample_steps value slack", "trial direction gram"),
    optimized.OptimizedState: Keys("best reduced first_objective", "base"),
    pegasos.PegasosState: Keys("total mass gain epoch cursor prior_mass", "prior"),
    plain.PlainState: Keys("reduced best_objective"),
    screening.ScreeningState: Keys(
        "iterate average rounds cursor judged_loss wanted_share", "judged blend segments"
    ),
    sweeping.SweepingState: Keys("iterate epoch cursor"),
    # What those states hold.
    bundle.Bundle: Keys("gram gains mixture idle"),
    bundle.Reduced: Keys("bundle w lower_bound"),
    conjugate_gradients.ConjugateGradients: Keys(
        "solution residual direction scales norm target products", "negligible corner"
    ),
    conjugate_gradients.Corner: Keys("places root"),
    descent.Iterate: Keys("w gain imbalance", "threshold"),
    Dual: Keys("image gain"),
    hyperpass.Point: Keys("w objective parts"),
    hyperpass_bound.Parts: Keys("cut aggregate tangent"),
    newton.Trial: Keys("origin direction slope value_before"),
    newton_direction.Direction: Keys("gradient vector", "solve"),
    smoothing.Point: Keys("w image"),
    smoothing.Smoothing: Keys("give", "multipliers"),
}


class _Entry(NamedTuple):
    key: str
    field: str
    is_required: bool
    nested: type | None  # the saved class that the field holds, if it holds one


def flatten(value: Any, prefix: str, omits_defaults: bool = False) -> dict[str, Any]:
    """Return the scalars and arrays of a saved class by their keys. None is left out."""
    flat: dict[str, Any] = {}
    for key, field, is_required, nested in _ENTRIES[type(value)]:
        item = getattr(value, field)
        is_default = np.isscalar(item) and item == getattr(type(value), field, None)
        if item is None or (omits_defaults and is_default and not is_required):
            continue
        flat |= flatten(item, f"{prefix}.{key}") if nested else {f"{prefix}.{key}": item}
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
    hints, entries = get_type_hints(kind), []
    for words, is_required in zip(KEYS[kind], (True, False), strict=True):
        for word in words.split():
            key, _, field = word.partition(":")
            hint = hints.pop(field or key)
            nested = next((it for it in (hint, *get_args(hint)) if it in KEYS), None)
            entries.append(_Entry(key, field or key, is_required, nested))
    assert not hints, f"{kind.__name__} has fields without a key in the table: {list(hints)}"
    return entries


_ENTRIES = {kind: _entries(kind) for kind in KEYS}
