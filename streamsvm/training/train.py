"""`train` goes from options and data, through a plan and the loop, to a certified model."""

import logging
import time
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import Any

from streamsvm.models import calibration
from streamsvm.models.model import Model
from streamsvm.options import TrainCall, takes
from streamsvm.training.loop import Loop
from streamsvm.training.modelling import Result, warn_of_one_class
from streamsvm.training.paths import keep_previous
from streamsvm.training.plan import Plan
from streamsvm.training.problems import label_sizes, pose
from streamsvm.training.resuming import Start
from streamsvm.training.run import Run, open_run
from streamsvm.training.state import RunState, named_metrics
from streamsvm.training.validation import Validation

logger = logging.getLogger(__name__)


@takes(TrainCall)
def train(call: TrainCall) -> Result:
    """Train on a store, or on anything that `convert` reads, until the gap is at most `tol`.

    The arguments are the flags of `streamsvm train`, and `client`, a `distributed.Client` to run
    on. The model is written only if `output` is given, and checkpoints are kept only with `output`,
    `checkpoint` or `resume`. A run that a limit stops returns its best model, with `converged`
    false.
    """
    with open_run(call) as run:
        run.checkpointer.bind(run.identity)
        result, is_new = fit(run)
        conclude(run, result.model, result.converged, is_new)
        return result


def fit(run: Run, reserved: int = 0) -> tuple[Result, bool]:
    """Plan, loop and build the model, while others hold `reserved` bytes of the budget.

    Also return whether the model is new. It is not if --resume finds that nothing is left to do.
    """
    began, builder = time.monotonic(), run.builder
    with ExitStack() as stack:
        view = stack.enter_context(run.open_view())
        spent = replace(run.spent, seconds=run.spent.seconds + time.monotonic() - began)
        validation = None
        if run.held_out or run.objective.validate:
            validation = Validation(stack.enter_context(run.open_held_out(view)), builder)
            reserved += validation.bytes

        store = run.data.store
        problems = pose(run.objective, store.classes, label_sizes(store, run.objective))
        plan = run.plan(problems, view, reserved)

        warm_start = builder.weights(run.warm_start) if run.warm_start else None
        initial = RunState.initial(plan.problems, view.dimension, warm_start, plan.waiting_form)
        initial = replace(initial, history=spent)
        start, earlier = _earlier_work(run, plan, initial)
        if start and earlier and _is_finished(run, start.state, earlier):
            return _as_it_was(run, earlier, start.state, validation)
        resumed_from = start.state.sums.iterations if start else None

        loop = Loop(plan, run.limits, run.checkpointer, run.listener, run.reporter, validation)
        start = start or Start(initial)
        loop.schedule.announce(start.state)
        state, reason = loop.run(start)

        run.reporter.begin("Writing the model")
        model = builder.final_model(state, reason, plan, run.limits.tol)
        if validation and run.objective.needs_calibration:
            calibration.attach(validation.calibration(state.weights), model.meta)
        elif earlier and "calibration" in earlier.meta:  # It had the same optimum.
            model.meta["calibration"] = earlier.meta["calibration"]
        return Result.of(model, resumed_from), True


def conclude(run: Run, model: Model, has_converged: bool, is_new: bool) -> None:
    """Write the model, and remove a checkpoint that is no longer needed."""
    if not is_new:
        logger.info(
            "The run has already finished: %s is certified, with nothing left to do.",
            run.model_path,
        )
    elif run.model_path is not None:
        keep_previous(run.model_path, model)
        model.save(run.model_path)
    if has_converged and not run.checkpointer.keeps_checkpoint:
        run.checkpointer.remove()
    if is_new and not (run.objective.multilabel or run.objective.is_regression):
        warn_of_one_class(model, run.data.store, has_converged)
    run.reporter.conclude(model.meta, run.model_path)


def identity_of(model: Model) -> dict[str, Any]:
    """Return the identity of the run that trained a model, as a document."""
    meta = model.meta
    objective = asdict(model.objective)
    return {"data": meta["data"], "objective": objective, "feature_map": meta["feature_map"]}


def _earlier_work(run: Run, plan: Plan, initial: RunState) -> tuple[Start | None, Model | None]:
    """Return the start that --resume finds, and the certified model that it is from, if any."""
    start = run.resume(plan, initial)
    if earlier := run.earlier_model():
        run.require_own_model(run.identity, identity_of(earlier))
        state = RunState.of_model(earlier.meta, run.builder.weights(earlier))
        start = Start(state if run.has_true_figures(earlier) else state.unproven())
    if start and not run.objective.validate:  # That run may have had other data to validate on.
        start = start._replace(state=start.state.with_history(metrics=None))
    return start, earlier


def _is_finished(run: Run, state: RunState, earlier: Model) -> bool:
    gap = max(record.gap for record in state.records)
    if gap <= run.limits.tol and earlier.columns == run.data.store.manifest.columns:
        return True
    logger.info("Starting from the saved model %s, whose gap is %.2e.", run.model_path, gap)
    return False


def _as_it_was(
    run: Run, model: Model, state: RunState, validation: Validation | None
) -> tuple[Result, bool]:
    """Return a finished model with its metrics on any new data, which may give it probabilities."""
    is_new = False
    if run.held_out and validation:
        if metrics := named_metrics(validation.measure(state.weights)):
            model.meta["result"]["validation"] = metrics
        if run.objective.needs_calibration and "calibration" not in model.meta:
            calibration.attach(validation.calibration(state.weights), model.meta)
            is_new = "calibration" in model.meta
    return Result.of(model, state.sums.iterations), is_new
