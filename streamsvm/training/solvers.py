"""Each solver's name, the problems that it takes, and how it is built."""

from typing import Any, NamedTuple, get_args

from streamsvm.errors import UsageError
from streamsvm.settings import Intercept, LossName, Method, Multiclass, Objective, SolverName
from streamsvm.solvers.alm.alternating import Alternating
from streamsvm.solvers.alm.automatic import Automatic
from streamsvm.solvers.alm.newton import Newton as LagrangianNewton
from streamsvm.solvers.barrier import Barrier
from streamsvm.solvers.cutting.optimized import Optimized
from streamsvm.solvers.cutting.plain import Plain
from streamsvm.solvers.dcd.screening import Screening
from streamsvm.solvers.dcd.sweeping import Sweeping
from streamsvm.solvers.hyperpass.descent import Hyperpass
from streamsvm.solvers.newton import Newton
from streamsvm.solvers.pegasos import Pegasos
from streamsvm.solvers.solver import Solver


class _Range(NamedTuple):
    losses: tuple[LossName, ...]
    intercepts: tuple[Intercept, ...] = get_args(Intercept)


_STRONGLY_CONVEX_HINGE = _Range(("hinge",), ("penalized", "none"))
_RANGES: dict[SolverName, _Range] = {
    "auto": _Range(get_args(LossName)),
    "alm": _Range(("hinge", "squared-hinge", "lp")),
    "dcd": _Range(("hinge", "squared-hinge")),
    "newton": _Range(("hinge", "squared-hinge", "huber", "logistic")),
    "barrier": _Range(get_args(LossName)),
    "ocas": _STRONGLY_CONVEX_HINGE,
    "cpa": _STRONGLY_CONVEX_HINGE,
    "hyperpass": _STRONGLY_CONVEX_HINGE,
    "pegasos": _STRONGLY_CONVEX_HINGE,
}
_JOINT = "auto", "ocas", "cpa"


def implied_loss(solver: SolverName, multiclass: Multiclass, p: float | None) -> LossName:
    """The loss of a run that names none: the one that its settings call for, or the default."""
    if p is not None:
        return "lp"
    takes_only_hinge = multiclass == "crammer-singer" or _RANGES[solver].losses == ("hinge",)
    return "hinge" if takes_only_hinge else Objective.loss


def takes(solver: SolverName, objective: Objective) -> bool:
    losses, intercepts = _RANGES[solver]
    if objective.is_joint:
        return solver in _JOINT
    return objective.loss in losses and objective.intercept in intercepts


def require_takes(solver: SolverName, objective: Objective) -> None:
    if not takes(solver, objective):
        *some, last = (name for name in _RANGES if takes(name, objective))
        takes_loss = objective.loss in _RANGES[solver].losses
        what = f"a {objective.intercept} intercept" if takes_loss else f"the {objective.loss} loss"
        what = "--multiclass crammer-singer" if objective.is_joint else what
        raise UsageError(
            f"The solver {solver} does not take {what}. Use --solver {', '.join(some)} or {last}."
        )


def solves_systems(method: Method) -> bool:
    """Whether it is a Newton method, which large columns can spoil and whitening can mend."""
    return method.solver in ("newton", "barrier", "alm") and method.alm_step in ("auto", "newton")


def build(method: Method, outputs: int = 1) -> Solver[Any]:
    """For problems that have so many rows of weights."""
    match method.solver:
        case "dcd":
            return (Screening if method.shrinking else Sweeping)(method.seed, method.dcd_order)
        case "alm" if method.alm_step in ("gradient", "exact"):
            return Alternating(exact=method.alm_step == "exact")
        case "alm":
            return LagrangianNewton() if method.alm_step == "newton" else Automatic()
        case "newton":
            return Newton()
        case "barrier":
            return Barrier()
        case "ocas":
            return Optimized(outputs)
        case "cpa":
            return Plain(outputs)
        case "hyperpass":
            return Hyperpass(method.shrinking, Pegasos(method.seed, method.batch_size))
        case "pegasos":
            return Pegasos(method.seed, method.batch_size)
    raise AssertionError(f"{method.solver} stands for a choice among solvers")
