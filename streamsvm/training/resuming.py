"""This module saves a run in its checkpoint, and finds where an earlier run lets it start."""

import functools
import logging
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from streamsvm.engine.backend import Backend
from streamsvm.engine.coordinator import Engine
from streamsvm.engine.paged import LongVectors
from streamsvm.features.feature_map import FeatureMap
from streamsvm.files.atomic import workspace
from streamsvm.models.header import DataSummary, StopReason
from streamsvm.monitor.status import Saved
from streamsvm.options import Method, Objective, Saving, changed_flags
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.system.arrays import Array
from streamsvm.training.checkpoint import (
    Bundle,
    Checkpoint,
    CheckpointWriter,
    is_checkpoint,
    newest_whole,
)
from streamsvm.training.keys import flatten, unflatten
from streamsvm.training.plan import Plan
from streamsvm.training.state import PAGE, History, ProblemGroup, ProblemState, Record, RunState
from streamsvm.training.weights import SparseWeights, Weights

logger = logging.getLogger(__name__)

_LARGEST_BUNDLED = 2**18  # in bytes. A larger vector is worth a file, which is written only once.


@dataclass(frozen=True)
class Identity:
    """An identity has all that makes two runs solve the same problem."""

    data: DataSummary
    objective: Objective
    feature_map: FeatureMap
    search: dict[str, Any] | None = None  # what `tune` tries, and how it compares

    def to_document(self) -> dict[str, Any]:
        return {
            "data": self.data,
            "objective": asdict(self.objective),
            "feature_map": self.feature_map.to_document(),
        } | ({"search": self.search} if self.search else {})

    def require_same(self, earlier: Mapping[str, Any], what: str, remedy: str) -> None:
        """Refuse to continue a file whose identity, given as a document, is another."""
        if other := self._mismatch(earlier):
            if flags := self._missing_flags(earlier):
                remedy = f"add {flags} to continue it. Otherwise {remedy}"
            raise InputError(f"{what} belongs to {other}. {remedy[0].upper()}{remedy[1:]}.")

    def _mismatch(self, earlier: Mapping[str, Any]) -> str | None:
        """Say how the problem of an earlier run differs from this one, if it does."""
        if earlier["data"]["fingerprint"] != self.data["fingerprint"]:
            then, now = (
                f"{some['rows']:,} rows, {some['features']:,} features, "
                f"fingerprint {some['fingerprint'][:8]}"
                for some in (earlier["data"], self.data)
            )
            return f"other data ({then}; now {now})"
        search = earlier.get("search") or {}
        if bool(search) != bool(self.search):
            return f"a run of {'tune' if search else 'train'}"
        if changes := changed_flags(search, self.search or {}):
            return f"another search ({'; '.join(changes)})"
        changes = self.objective.changes_from(Objective.from_document(earlier["objective"]))
        changes += self.feature_map.input.changes(earlier["feature_map"])
        return f"another objective ({'; '.join(changes)})" if changes else None

    def _missing_flags(self, earlier: Mapping[str, Any]) -> str | None:
        """Return the flags that would make this the earlier run, if only loss or metric differ.

        Their defaults have changed, so a command line that ran before may now lack them.
        """
        same, flags = self, []
        if (earlier["objective"]["loss"], self.objective.loss) == ("hinge", "squared-hinge"):
            same = replace(same, objective=replace(self.objective, loss="hinge"))
            flags.append("--loss hinge")
        metric = earlier.get("search", {}).get("metric")
        if self.search and metric and metric != self.search["metric"]:
            same = replace(same, search=self.search | {"metric": metric})
            flags.append(f"--metric {metric}")
        return None if same._mismatch(earlier) else " ".join(flags)


class Start(NamedTuple):
    """This is where the loop starts. With a group, that group's solver states are restored."""

    state: RunState
    group: ProblemGroup | None = None
    checkpoint: Checkpoint | None = None


class Snapshot(NamedTuple):
    """This is all that the loop holds between two steps."""

    state: RunState
    plan: Plan
    group: ProblemGroup
    solver_states: Mapping[int, Any]
    engine: Engine


class Checkpointer:
    """A checkpointer saves and resumes one run. Without a folder it does nothing."""

    def __init__(self, folder: Path | None, saving: Saving) -> None:
        self.keeps_checkpoint, self._every = saving.keep_checkpoint, saving.checkpoint_every
        self._writer = None if folder is None else CheckpointWriter(folder)
        self.found: Checkpoint | None = None  # to resume from, until the run has done so
        self.saved: Saved | None = None  # what --resume would continue from
        self.saves = 0
        self.also_saved: dict[str, Any] = {}  # values of its own that `tune` keeps in a checkpoint
        self._is_private = False
        if folder is not None and not saving.restart and is_checkpoint(folder):
            if saving.resume:
                self.found = newest_whole(folder)
                iteration = self.found.header["scalars"]["core.iterations"]
                self.saved = Saved(str(folder), iteration, self.found.time)
            elif Checkpoint(folder).header["stop_reason"] != "converged":
                raise UsageError(
                    f"{folder} holds an unfinished run. "
                    "Pass --resume to continue it, or --restart to discard it."
                )

    @contextmanager
    def with_some_folder(self, backend: Backend) -> Iterator[None]:
        """Give a run that keeps no checkpoint a private one, if it can lose workers."""
        with ExitStack() as stack:
            if self._writer is None and backend.can_lose_workers:
                scratch = backend.resources.scratch
                folder = stack.enter_context(workspace(scratch / "streamsvm.checkpoint"))
                self._writer, self._is_private = CheckpointWriter(folder / "checkpoint"), True
            yield

    def bind(self, identity: Identity) -> None:
        """Say which run this is, and refuse the checkpoint of another. This changes no file."""
        self._identity, self._last_chance = identity, time.monotonic()
        if self.found:
            remedy = "pass --restart to discard it, or name another with --checkpoint"
            identity.require_same(self.found.header, f"The checkpoint {self.found.folder}", remedy)

    def resume(self, plan: Plan, initial: RunState, is_rounded: bool) -> Start | None:
        """Return the start in the checkpoint that was found, the first time that this is asked."""
        found, self.found = self.found, None
        if found is None:
            return None
        start = self._start_in(found, plan, initial, range(len(initial.problems)))
        if "core.needs_decimals" in found.header["scalars"] or not is_rounded:
            return start
        logger.info("The checkpoint's figures are of rounded values, so only its weights are kept.")
        return Start(start.state.unproven())

    def last_saved(self, plan: Plan, earlier: RunState, changed: Sequence[int]) -> Start:
        """Return the start in the last checkpoint, which has `changed` an earlier state."""
        assert self._writer is not None
        return self._start_in(newest_whole(self._writer.folder), plan, earlier, changed)

    def is_due(self) -> bool:
        return time.monotonic() - self._last_chance >= self._every

    def save(self, snapshot: Snapshot, stop_reason: StopReason | None) -> None:
        if self._writer is not None and not (stop_reason and self._is_private):
            state, plan, group, solver_states, engine = snapshot
            stage = plan.stages[group.stage]
            header = self._identity.to_document() | {
                "method": asdict(plan.method),
                "solver": stage.name,
                "state_version": stage.solver.state_version,
                "problems": len(state.problems),
                "seats": group.size,
                "seated": list(solver_states),
                "stop_reason": stop_reason,
            }
            by_prefix = {state.prefix(k): it for k, it in solver_states.items()}
            values = _core_values(state, plan, solver_states) | _solver_values(by_prefix, engine)
            self._writer.save(header, values | self.also_saved)
            self.saves += 1
            if not self._is_private:
                self.saved = Saved(str(self._writer.folder), state.sums.iterations, time.time())
        self._last_chance = time.monotonic()

    def remove(self) -> None:
        if self._writer is not None:
            self._writer.remove()
        self.saved = None

    def how_to_continue(self) -> str:
        if self._writer is None or self._is_private:
            return "this run keeps no checkpoint"
        return f"the checkpoint is saved in {self._writer.folder}, and --resume continues from it"

    def describe_last_save(self) -> str:
        """Say what is left of a run that ends with no chance to save."""
        return self.how_to_continue() if self.saved else "this run has saved no checkpoint"

    def _start_in(
        self, checkpoint: Checkpoint, plan: Plan, initial: RunState, wanted: Sequence[int]
    ) -> Start:
        assert self._writer is not None
        self._writer.last_manifest, header = checkpoint.manifest, checkpoint.header
        solvers = [(stage.name, stage.solver.state_version) for stage in plan.stages]
        solver = header["solver"], header["state_version"]
        if Method.from_document(header["method"]) != plan.method or solver not in solvers:
            state = _run_state(checkpoint, plan, initial, wanted, [])
            logger.info(
                "The checkpoint is of another solver or other solver settings, "
                "so training starts from its saved model, whose gap is %.2e.",
                state.sums.gap,
            )
            return Start(state)
        state = _run_state(checkpoint, plan, initial, wanted, [name for name, _ in solvers])
        finished = ", where the run had already finished" * (header["stop_reason"] == "converged")
        which = "" if self._is_private else f" {checkpoint.folder}"
        logger.info("Resuming%s at iteration %d%s.", which, state.sums.iterations, finished)
        # With less memory than before, some problems must start again from their weights.
        stage, stages = solvers.index(solver), plan.stages
        if state.needs_decimals:
            stages = plan.on_decimals().stages
        size = min(header["seats"], stages[stage].largest_group)
        if not (numbers := header["seated"][:size]):
            return Start(state)
        return Start(state, ProblemGroup(stage, numbers, size), checkpoint)


def _core_values(state: RunState, plan: Plan, in_group: Collection[int]) -> dict[str, Any]:
    """Return the parts of a checkpoint that any solver can go on from.

    A lone problem's record has the same names as the sums, and so replaces them. Problems may be
    tens of thousands, so those outside the group leave out the values that are at their defaults,
    and those of a page are bundled.
    """

    def values_of(problems: Mapping[int, ProblemState]) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for k, problem in problems.items():
            name = _name("core", state.prefix(k))
            is_brief = k not in in_group and len(state.problems) > 1
            values |= flatten(problem.record, name, omits_defaults=is_brief)
            values[f"{name}.solver"] = plan.stages[problem.stage].name
        return values

    values = flatten(state.history, "core") | flatten(state.sums, "core")
    values["core.needs_decimals"] = state.needs_decimals
    for place, page in enumerate(pages := state.problems.pages):
        begun = {k: problem for k, problem in page.numbered() if problem.has_begun}
        bundled = {
            k: problem
            for k, problem in begun.items()
            if k not in in_group and _suits_bundle(problem.record.w, len(pages))
        }
        values |= values_of({k: it for k, it in begun.items() if k not in bundled})
        if bundled:
            sources = list(bundled.values())
            values[f"pages.{place}"] = Bundle(sources, functools.partial(values_of, bundled))
    return values


def _suits_bundle(w: Weights, pages: int) -> bool:
    return isinstance(w, SparseWeights) or (pages > 1 and w.nbytes <= _LARGEST_BUNDLED)


def _kept(plan: Plan, key: str, array: Array) -> Any:
    """Put a pruned run's weights on disk as they are read. They may be of a larger budget."""
    if plan.pruning and key.endswith(".w"):
        return plan.pruning.put_away(array)
    return plan.pruning.spool.put(array) if plan.pruning and ".w." in key else array


def _saved_problems(
    checkpoint: Checkpoint, plan: Plan, core: dict[str, Any], wanted: Collection[int]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the number and the values of each wanted problem that has begun."""
    keep = functools.partial(_kept, plan)
    pages = sorted({str(k // PAGE) for k in wanted}.intersection(checkpoint.names("pages")))
    for values in chain([core], (checkpoint.bundle(f"pages.{page}", keep) for page in pages)):
        if len(plan.problems) == 1:  # Its names have no number.
            yield from [(0, values)] * any(key.startswith("core.w") for key in values)
            continue
        by_problem = defaultdict[int, dict[str, Any]](dict)
        for key, value in values.items():
            if (number := key.split(".")[1]).isdigit() and int(number) in wanted:
                by_problem[int(number)][key] = value
        yield from by_problem.items()


def _run_state(
    checkpoint: Checkpoint,
    plan: Plan,
    initial: RunState,
    wanted: Collection[int],
    solvers: Sequence[str],
) -> RunState:
    """Read some problems. One that was with none of these solvers goes to the first."""
    values, begun = checkpoint.values("core", functools.partial(_kept, plan)), {}
    for k, own in _saved_problems(checkpoint, plan, values, wanted):
        record = unflatten(Record, own, name := _name("core", initial.prefix(k)))
        solver = own.get(f"{name}.solver", checkpoint.header["solver"])
        if solver not in solvers or checkpoint.header["stop_reason"] == "stalled":
            record = record.with_fresh_patience()
        begun[k] = ProblemState(record, solvers.index(solver) if solver in solvers else 0)
    return replace(
        initial.with_problems(begun),
        history=unflatten(History, values, "core").widened(),
        needs_decimals=values.get("core.needs_decimals", False),
    )


def _solver_values(states: Mapping[str, Any], engine: Engine) -> dict[str, Any]:
    """Return some problems' solver states, by prefix, and all that the engine holds for them."""
    values: dict[str, Any] = {}
    for prefix, state in states.items():
        values |= flatten(state, _name("state", prefix))
    prefixes, working = tuple(states), engine.working_set
    for part, held in _long_vectors(engine).items():
        values |= {f"{part}.{k}": it for k, it in held.vectors.items() if k.startswith(prefixes)}
    vectors = [name for name in working.vectors if name.startswith(prefixes)]
    return values | {"working.rows": working.numbers.copy(), "working.vectors": vectors}


def restore_solver_states(
    checkpoint: Checkpoint, prefixes: tuple[str, ...], kind: type[Any], engine: Engine
) -> list[Any]:
    """Put these problems' rows and vectors back in the engine, and return their solver states."""
    for part, vectors in _long_vectors(engine).items():
        for name in checkpoint.names(part):
            if name.startswith(prefixes):
                checkpoint.read_into(f"{part}.{name}", vectors[name].blanks())
    working = checkpoint.values("working")
    names = [name for name in working["working.vectors"] if name.startswith(prefixes)]
    engine.restore_working_set(working["working.rows"], names)
    states = (_name("state", prefix) for prefix in prefixes)
    return [unflatten(kind, checkpoint.values(name), name) for name in states]


def _name(part: str, prefix: str) -> str:
    return f"{part}.{prefix}".removesuffix(".")


def _long_vectors(engine: Engine) -> dict[str, LongVectors]:
    """Return the engine's vectors by the parts of a checkpoint that have them."""
    return {"rows": engine.row_state, "shelf": engine.planes}
