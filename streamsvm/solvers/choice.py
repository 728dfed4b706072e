"""This module has the table of solvers, and chooses among them for `--solver auto`.

`auto` ranks all solvers that take the problem, and a run moves on to the next when one is slow.
Five things decide which goes first:

- Dual coordinate descent needs few passes and little work, as long as the problem is well
  conditioned. Its epochs grow with the *stiffness*, which is a row's cost times its squared length,
  and with the number of rows for each feature. With the squared hinge, α has no upper limit at
  which a row could settle, so shrinking saves far less.
- Neither of these slows Newton's method. It is at its best where a pass can build the Hessian.
- Where it cannot, and the rows are many, a sample estimates the Hessian well enough for L-BFGS,
  which needs a smooth loss. Its work is all in parallel passes, so it also beats dual coordinate
  descent where the undecided rows would have to take turns in memory.
- Where many rows end near a sharp corner of the loss, Newton's method needs the multipliers of its
  Lagrangian form: on wide or stiff data, and for the hinge at a tight tolerance.
- Where there are few features and some are huge, the barrier method needs the fewest steps for a
  loss that has a corner. Elsewhere it comes after the other Newton methods, as the surest one.

An L1 penalty has one solver, the proximal Newton method, which chooses among its own ways.

Many problems on dense rows, and softmax, are a case of their own. A pass serves all their outputs
with one matrix product, while a Hessian for each would cost as much as hundreds of passes. So they
go to L-BFGS, with one matrix of the columns' correlations for all. So does one problem whose dense
rows are too wide for an explicit Hessian, which there costs more time than it saves.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, get_args

from streamsvm.blocks.operator import DEAR_SWEEP
from streamsvm.options import Intercept, LossName, Method, Multiclass, Objective, SolverName
from streamsvm.options.objective import REGRESSION_LOSSES
from streamsvm.reporting.errors import UsageError
from streamsvm.solvers import hessian, large_columns
from streamsvm.solvers.alm import AlternatingALM, AutoALM, NewtonALM
from streamsvm.solvers.barrier import Barrier
from streamsvm.solvers.cutting.ocas import CPA, OCAS
from streamsvm.solvers.dcd.blockwise import BlockwiseDCD
from streamsvm.solvers.dcd.joint import JointDCD, slots_for
from streamsvm.solvers.dcd.working_set import WorkingSetDCD
from streamsvm.solvers.hyperpass import Hyperpass
from streamsvm.solvers.lbfgs.estimates import Correlated, Exact
from streamsvm.solvers.lbfgs.solver import LBFGS
from streamsvm.solvers.newton import PrimalNewton
from streamsvm.solvers.pegasos import Pegasos
from streamsvm.solvers.proximal.solver import Discounts, ProximalNewton
from streamsvm.solvers.solver import Solver
from streamsvm.system.arrays import Array, Vector

_SWEEPING, _HOPELESS_SWEEP = ("dcd", "hyperpass", "pegasos"), 10**4
_STIFF = 100.0  # a stiffness
_DOMINANT = 0.2  # one column's share of all squares
_FAIRLY_TALL, _TALL, _VERY_TALL = 5, 100, 2000  # rows for each feature
_MANY_ROWS = 2**18
_ILL_CONDITIONED = 2e4  # stiffness times the rows for each feature
_ILL_CONDITIONED_IF_SQUARED = 500.0
_TIGHT = 1e-4  # a tolerance
_MOST_CORRELATED = 4096  # features. Their eigenvectors take about ten seconds.
_EIGENVECTOR_WORK = 100  # The cube of the features may be this many times a pass's products.
_MANY_PROBLEMS, _MANY_ENTRIES = 8, 2**22
_FEW_FEATURES = 128  # A Hessian for each class then costs only a few passes.


class DataShape(NamedTuple):
    """This is what the choice knows of the data."""

    rows: int
    dimension: int
    total_cost: float  # of all rows times their sharpness, in the problem where that is largest
    mean_sqnorm: float  # of a row
    largest_column_share: float  # of all squares
    squares: Vector | None  # of each feature, if they are known
    exceeds_memory: bool = False  # The rows are larger than the whole budget.
    problems: int = 1
    outputs: int = 1  # of each problem
    entries: int = 0  # of all rows
    stack_width: int = 1  # how many problems can share one matrix product
    sweep_cost: int = 1  # as an `Operator` has it
    # This gives XᵀX for so many first rows. Without it, no solver spends memory on correlations.
    first_gram: Callable[[int], Array] | None = None
    has_columns: bool = True  # The features are the entries of the stored rows.
    discounts: Discounts | None = None  # of an L1 penalty's thresholds, if the rows are rounded
    blurs_thresholds: bool = False  # The rounding of doubles is notable beside those thresholds.


class _Entry(NamedTuple):
    build: Callable[[Method, int], Solver[Any]]  # from the options and the number of outputs
    losses: tuple[LossName, ...]
    intercepts: tuple[Intercept, ...] = get_args(Intercept)
    multiclass: tuple[Multiclass, ...] = ("ovr",)
    is_for_l1: bool = False  # It takes only a penalty with an L1 part, and no other solver does.


def _dcd(method: Method, _: int) -> Solver[Any]:
    return (WorkingSetDCD if method.shrinking else BlockwiseDCD)(method.seed, method.dcd_order)


def _alm(method: Method, _: int) -> Solver[Any]:
    if method.alm_step in ("gradient", "exact"):
        return AlternatingALM(exact=method.alm_step == "exact")
    return NewtonALM() if method.alm_step == "newton" else AutoALM()


def _newton(method: Method, outputs: int) -> Solver[Any]:
    return PrimalNewton() if outputs == 1 else LBFGS(method.seed, outputs, Exact())


def _pegasos(method: Method, _: int = 1) -> Pegasos:
    return Pegasos(method.seed, method.batch_size)


def _hyperpass(method: Method, _: int) -> Solver[Any]:
    return Hyperpass(method.shrinking, _pegasos(method))


_ALL_LOSSES: tuple[LossName, ...] = get_args(LossName)
_HINGE: tuple[LossName, ...] = ("hinge",)
_ALSO_CRAMMER_SINGER: tuple[Multiclass, ...] = "ovr", "crammer-singer"
_ALSO_SOFTMAX: tuple[Multiclass, ...] = "ovr", "softmax"
_CORNERED: tuple[LossName, ...] = "hinge", "epsilon-insensitive"
# Few rows or none end with their α at a limit, so a working set saves little.
_NEVER_DECIDED: tuple[LossName, ...] = "logistic", "squared-epsilon-insensitive"
_SMOOTH = tuple(loss for loss in _ALL_LOSSES if loss not in (*_CORNERED, "lp"))
_NOT_FREE: tuple[Intercept, ...] = "penalized", "none"  # These solvers need strong convexity.

_SOLVERS: dict[SolverName, _Entry] = {
    "alm": _Entry(_alm, ("hinge", "squared-hinge", "lp", *REGRESSION_LOSSES)),
    "dcd": _Entry(
        _dcd,
        ("hinge", "squared-hinge", "logistic", *REGRESSION_LOSSES),
        multiclass=_ALSO_CRAMMER_SINGER,
    ),
    "newton": _Entry(
        _newton, tuple(loss for loss in _ALL_LOSSES if loss != "lp"), multiclass=_ALSO_SOFTMAX
    ),
    "lbfgs": _Entry(
        lambda method, outputs: LBFGS(method.seed, outputs), _SMOOTH, multiclass=_ALSO_SOFTMAX
    ),
    "barrier": _Entry(lambda *_: Barrier(), _ALL_LOSSES),
    "ocas": _Entry(lambda _, outputs: OCAS(outputs), _HINGE, _NOT_FREE, _ALSO_CRAMMER_SINGER),
    "cpa": _Entry(lambda _, outputs: CPA(outputs), _HINGE, _NOT_FREE, _ALSO_CRAMMER_SINGER),
    "hyperpass": _Entry(_hyperpass, _HINGE, _NOT_FREE),
    "pegasos": _Entry(_pegasos, _HINGE, _NOT_FREE),
    "prox-newton": _Entry(
        lambda method, outputs: ProximalNewton(method.seed, outputs),
        _ALL_LOSSES,
        multiclass=_ALSO_SOFTMAX,
        is_for_l1=True,
    ),
}


def build(method: Method, outputs: int = 1, data: DataShape | None = None) -> Solver[Any]:
    """Return the solver of a method other than `auto`, for problems with this many outputs."""
    if method.solver == "dcd" and outputs > 1:
        assert data, "The slots of a row depend on the shape of the data."
        slots = slots_for(outputs, data.dimension, data.rows)
        return JointDCD(method.seed, method.dcd_order, outputs, slots)
    if method.solver == "lbfgs" and data and data.first_gram and _suits_correlations(data):
        return LBFGS(method.seed, outputs, Correlated(data.first_gram))
    if method.solver == "prox-newton" and data:
        return ProximalNewton(method.seed, outputs, data.has_columns, data.discounts)
    return _SOLVERS[method.solver].build(method, outputs)


def takes_only_hinge(solver: SolverName) -> bool:
    return solver != "auto" and _SOLVERS[solver].losses == _HINGE


def takes(solver: SolverName, objective: Objective) -> bool:
    """Tell whether a solver can minimise this objective."""
    if solver == "auto":
        return True
    entry = _SOLVERS[solver]
    return (
        objective.multiclass in entry.multiclass
        and objective.loss in entry.losses
        and objective.intercept in entry.intercepts
        and (objective.l1_ratio > 0) == entry.is_for_l1
    )


def require_takes(solver: SolverName, objective: Objective) -> None:
    """Refuse a solver that does not take the problem, and name those that do."""
    if takes(solver, objective):
        return
    if (objective.l1_ratio > 0) != _SOLVERS[solver].is_for_l1:
        what = "an L1 penalty" if objective.l1_ratio else "a penalty without --l1-ratio"
    elif objective.is_joint:
        what = f"--multiclass {objective.multiclass}"
    elif objective.loss in _SOLVERS[solver].losses:
        what = f"a {objective.intercept} intercept"
    else:
        what = f"the {objective.loss} loss"
    *some, last = "auto", *(name for name in _SOLVERS if takes(name, objective))
    raise UsageError(
        f"The solver {solver} does not take {what}. Use --solver {', '.join(some)} or {last}."
    )


def within_reach(solvers: list[SolverName], sweep_cost: int) -> list[SolverName]:
    """Leave out the solvers that step row by row, where a row alone costs far more than in a pass.

    If no other is left, they stay unless they would be out of all proportion.
    """
    others = [solver for solver in solvers if solver not in _SWEEPING]
    if not others and sweep_cost > _HOPELESS_SWEEP:
        raise UsageError(
            f"The solver {solvers[0]} steps row by row, and with these features that costs "
            f"{sweep_cost:,} times as much as a pass. Use --solver auto."
        )
    return others if others and sweep_cost > DEAR_SWEEP else solvers


def columns_to_whiten(method: Method, data: DataShape) -> Array | None:
    """Return the columns that are large enough to spoil a Newton method, if there are any."""
    is_newton = method.solver in ("newton", "barrier", "alm") or data.blurs_thresholds
    is_newton &= data.outputs == 1 and method.alm_step in ("auto", "newton")
    if data.squares is None or not is_newton:
        return None
    is_last_resort = method.solver in ("barrier", "prox-newton")
    return large_columns.choose(
        data.squares, data.total_cost / data.rows, data.rows, is_last_resort
    )


def rank(objective: Objective, tol: float, data: DataShape) -> tuple[list[SolverName], str]:
    """Return the solvers from the most promising on, and the reason for the first."""
    if objective.l1_ratio:
        return ["prox-newton"], "it is the one for an L1 penalty"
    if objective.is_crammer_singer:
        return ["dcd", "ocas"], "it needs the fewest passes for Crammer and Singer's problem"
    features = data.dimension
    stiffness = data.total_cost / data.rows * data.mean_sqnorm
    stiff = "some columns are large for this C, which slows other solvers"
    if data.outputs > 1:
        if stiffness > _STIFF and features <= _FEW_FEATURES:
            return ["newton", "lbfgs"], stiff
        later: list[SolverName] = ["newton"] if features <= _MOST_CORRELATED else []
        return ["lbfgs", *later], "it serves all classes of softmax with one product"
    objective = replace(objective, multiclass="ovr")  # Softmax of two classes is binary.
    height, is_small = data.rows / max(features, 1), hessian.is_explicit(features)
    is_stiff, is_squared = stiffness > _STIFF, objective.loss == "squared-hinge"
    if objective.loss in _CORNERED:
        # A regression's errors are spread out, so stiffness does not pile its rows on a corner.
        is_crowded = is_stiff and height < _VERY_TALL and not objective.is_regression
        needs_multipliers = tol < _TIGHT or not is_small or is_crowded
    else:
        needs_multipliers = is_stiff and not is_small
    order: list[SolverName] = ["alm", "newton"] if needs_multipliers else ["newton", "alm"]
    order += ["barrier", "dcd"]
    is_large = data.rows >= _MANY_ROWS and not is_small
    is_large &= data.sweep_cost <= DEAR_SWEEP  # Such rows are dense, and a sample shows too little.
    suits_sample = takes("lbfgs", objective) and is_large and not is_stiff
    suits_correlations = takes("lbfgs", objective) and _suits_correlations(data)
    is_many = data.problems >= _MANY_PROBLEMS
    suits_correlations &= data.entries >= _MANY_ENTRIES
    is_tall = height > (_FAIRLY_TALL if data.exceeds_memory else _TALL)
    if is_never_decided := objective.loss in _NEVER_DECIDED:
        is_tall = data.exceeds_memory or height > _FAIRLY_TALL
    if columns_to_whiten(Method(solver="newton"), data) is not None:
        reason = stiff
        if objective.loss not in _CORNERED:
            order = ["newton", "alm", "barrier", "dcd"]
        if is_small and objective.loss in (*_CORNERED, "lp"):
            order = ["barrier", "alm", "newton", "dcd"]
    elif suits_correlations and (is_many or data.exceeds_memory or not is_squared):
        order = ["lbfgs", *order]
        reason = "the rows are dense, and one matrix of their correlations stands in for Hessians"
    elif suits_sample and (is_tall or not takes("dcd", objective)):
        order = ["lbfgs", "dcd", *order[:-1]]
        reason = "the loss is smooth, and the rows are so many that a sample shows its curvature"
    elif not takes("dcd", objective):
        reason = f"it is the one for the {objective.loss} loss"
    elif (is_never_decided and is_stiff) or (
        is_small and (is_never_decided or objective.is_regression)
    ):
        reason = stiff if is_stiff else f"{features:,} features make a small Hessian"
    elif is_stiff and (is_small or data.largest_column_share > _DOMINANT):
        reason = stiff
    elif is_small and stiffness * height > _ILL_CONDITIONED:
        reason = f"the rows are many, and {features:,} features make a small Hessian"
    elif is_small and is_squared and stiffness * height > _ILL_CONDITIONED_IF_SQUARED:
        reason = "the squared hinge leaves many of these rows undecided in the dual"
    else:
        order = ["dcd", "lbfgs", *order[:-1]] if suits_sample else ["dcd", *order[:-1]]
        reason = f"it needs the least work on {features:,} features like these"
    return [solver for solver in order if takes(solver, objective)], reason


def _suits_correlations(data: DataShape) -> bool:
    """Tell whether a matrix of correlations would pay, for many outputs or wide, dense rows."""
    if data.dimension > _MOST_CORRELATED:
        return False
    is_narrow_and_few = data.problems < _MANY_PROBLEMS and hessian.is_explicit(data.dimension)
    if data.outputs == 1 and (is_narrow_and_few or data.stack_width < _MANY_PROBLEMS):
        return False
    products = data.entries * (data.outputs if data.outputs > 1 else data.problems)
    return 0 < data.dimension**3 <= _EIGENVECTOR_WORK * products
