"""The exact methods for a kernel. `auto` takes Newton's, until its matrix outgrows the budget."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from streamsvm.blocks.centers import Centers
from streamsvm.engine.backend import Backend, Blueprint
from streamsvm.engine.view import View
from streamsvm.errors import BudgetError, UsageError
from streamsvm.problem.kernel_matrix import KernelMatrix
from streamsvm.resources import MB
from streamsvm.settings import Method, Objective, Placement
from streamsvm.solvers.kernel.conjugate import Conjugate
from streamsvm.solvers.kernel.newton import SMALLEST_SAMPLE, KernelNewton
from streamsvm.solvers.kernel.smoothing import vector_needs
from streamsvm.solvers.solver import Solver
from streamsvm.training.stages import Stage

_MOST_ROWS = 100_000  # for `auto`. A step then computes up to 10¹⁰ values of the kernel.
_FACTORING_BYTES = 16 * MB  # of BLAS's buffers, for each thread
_ENDING = "slowed or outgrown --memory"
_INSTEAD = "--centers 1000, for a reduced expansion"


def require_suited(method: Method, objective: Objective, placement: Placement) -> None:
    if not objective.is_exact_kernel:
        if method.kernel_method != "auto":
            raise UsageError("--kernel-method needs --kernel rbf or poly, without --centers.")
    elif method.solver not in ("auto", "newton"):
        raise UsageError(
            f"The solver {method.solver} takes a kernel only with --centers. "
            "Pass that, or use --solver auto or newton."
        )
    elif method.solver == "newton" and method.kernel_method == "cg":
        raise UsageError("--solver newton and --kernel-method cg each name a method. Pass one.")
    elif placement.has_cluster:
        raise UsageError(f"Exact kernel methods run on threads only. Use those, or {_INSTEAD}.")


def require_within_reach(method: Method, rows: int, name: str) -> None:
    if rows > _MOST_ROWS and _chosen(method) == "auto":
        raise UsageError(
            f"An exact kernel model of the {rows:,} rows of {name} is out of reach: each step "
            f"would compute up to {float(rows) ** 2:.0e} values of the kernel. Pass {_INSTEAD}. "
            "To try anyway, name a --kernel-method."
        )


@contextmanager
def suggesting_centers(objective: Objective) -> Iterator[None]:
    try:
        yield
    except BudgetError as refusal:
        advice = f"Or pass {_INSTEAD}." if objective.is_exact_kernel else "Or lower --centers."
        raise BudgetError(f"{refusal} {advice}", refusal.needed) from None


def plan_kernel_stages(
    method: Method,
    centers: Centers,
    problems: int,
    view: View,
    backend: Backend,
    reserved: int,
) -> list[Stage]:
    """Problems have their own support vectors, and so go one at a time."""
    rows, chosen, threads = centers.count, _chosen(method), backend.resources.threads
    needs = view.with_own(vector_needs(rows))
    fixed = needs.fixed_bytes + reserved + 3 * 8 * (rows + 1) * problems

    def plan(beside: int, job: str) -> Blueprint:
        return backend.plan(view, replace(needs, fixed_bytes=fixed + beside), job, revisits=False)

    def plan_newton(count: int) -> Blueprint:
        job = f"hold the matrix of {count:,} support vectors, as --kernel-method newton does"
        return plan(8 * count**2 + _FACTORING_BYTES * threads, job)

    def when_crowded(count: int) -> None:
        if chosen == "newton":
            plan_newton(count)

    blueprint, most = plan(0, f"train an exact kernel model of {rows:,} rows"), 0
    cells, least = blueprint.spare_bytes // 8, min(rows, SMALLEST_SAMPLE)
    with suppress(*() if chosen == "newton" else (BudgetError,)):
        if chosen != "cg":
            blueprint = plan_newton(least)
            cells = least**2 + blueprint.spare_bytes // 8
            most = min(math.isqrt(cells), rows)
    # Kept columns leave room for the matrix of as many. A larger matrix displaces them.
    matrix = KernelMatrix(centers, min((math.isqrt(rows**2 + 4 * cells) - rows) // 2, rows))

    def stage(name: str, solver: Solver[Any], why: str) -> Stage:
        reason = why if chosen == "auto" else None
        return Stage(name, method, solver, 1, lambda _: blueprint, reason, _ENDING)

    newton = KernelNewton(matrix, most, threads, when_crowded)
    stages = [
        stage("newton", newton, f"--memory holds its matrix for {most:,} support vectors"),
        stage("cg", Conjugate(matrix), "--memory is too small for newton"),
    ]
    return [it for it in stages[not most :] if chosen in ("auto", it.name)]


def _chosen(method: Method) -> str:
    return "newton" if method.solver == "newton" else method.kernel_method
