"""The solvers of a run, in order. `auto` has several, and moves on when one is slow.

Three things decide which goes first:

- Newton's method does not mind how columns are scaled, and where its Hessian is small enough to
  build in a pass it needs only a few of those.
- Otherwise dual coordinate descent needs the fewest passes, but its epochs grow with the
  *stiffness*, a row's cost times its squared length.
- The Lagrangian method is the one that keeps converging on the hinge at a tight tolerance.
"""

from dataclasses import dataclass, replace
from typing import Any

from streamsvm.engine.plan import Plan, make_plan
from streamsvm.errors import BudgetError
from streamsvm.problem.binary import Problem
from streamsvm.resources import Resources
from streamsvm.settings import Method, Objective, SolverName
from streamsvm.solvers import curvature
from streamsvm.solvers.solver import Solver
from streamsvm.store.reading import Store
from streamsvm.training.solvers import build, takes

_TALL = 20  # rows for each feature
_DEAR_HESSIAN = 100  # entries a row, whose square the Hessian costs
_STIFF = 100.0
_TIGHT = 1e-4


@dataclass(frozen=True)
class Stage:
    method: Method
    solver: Solver[Any]
    plan: Plan
    reason: str | None = None  # why `auto` begins with it


def plan_stages(
    method: Method,
    objective: Objective,
    problem: Problem,
    tol: float,
    store: Store,
    resources: Resources,
    reserved: int,
    name: str,
) -> list[Stage]:
    """The stages that the budget allows, beside `reserved` bytes for others."""
    choices: dict[Method, str | None] = {method: None}
    if method.solver == "auto":
        ranked, reason = _rank(objective, problem, tol, store)
        choices = {Method(solver, method.seed): reason for solver in ranked}
    stages, refusals = list[Stage](), list[BudgetError]()
    for choice, why in choices.items():
        solver, job = build(choice), f"train on {name} with {choice.solver}"
        needs = solver.needs(store.features)
        needs = replace(needs, fixed_bytes=needs.fixed_bytes + reserved)
        try:
            plan = make_plan(store, needs, resources, job)
        except BudgetError as refusal:
            refusals.append(refusal)
            continue
        first = next(iter(choices)).solver
        why = f"--memory is too small for {first}" if refusals else why
        stages.append(Stage(choice, solver, plan, why))
    if not stages:
        raise min(refusals, key=lambda refusal: refusal.needed)
    return stages


def _rank(
    objective: Objective, problem: Problem, tol: float, store: Store
) -> tuple[list[SolverName], str]:
    """The solvers from the most promising on, and the reason for the first."""
    sqnorm = float(store.column("sum_squares").sum()) / store.rows
    stiffness = problem.total_cost / store.rows * sqnorm
    is_small = curvature.is_explicit(store.features) and store.rows >= _TALL * store.features
    second_order: list[SolverName] = ["newton", "alm"]
    if objective.loss == "hinge" and (tol < _TIGHT or not is_small):
        second_order.reverse()
    order: list[SolverName] = [*second_order, "dcd"]
    if not takes("dcd", objective):
        reason = f"it is the one for the {objective.loss} loss"
    elif stiffness > _STIFF:
        reason = f"the columns are large for this C (C·‖x‖² is about {stiffness:.2g})"
    elif is_small and store.manifest.nonzeros <= _DEAR_HESSIAN * store.rows:
        reason = f"{store.features:,} features are few enough to build the Hessian in a pass"
    else:
        order = ["dcd", *second_order]
        reason = f"it needs the fewest passes on {store.features:,} well-scaled features"
    return [solver for solver in order if takes(solver, objective)], reason
