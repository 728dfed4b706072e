"""A run's files, and where they let it start."""

import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from streamsvm.atomic import workspace
from streamsvm.engine.backend import Backend
from streamsvm.engine.driver import Engine
from streamsvm.errors import InputError, UsageError
from streamsvm.events import Saved
from streamsvm.models.linear import LinearModel
from streamsvm.settings import Method
from streamsvm.training import contents
from streamsvm.training.checkpoint import Checkpoint, CheckpointWriter, is_checkpoint, newest_whole
from streamsvm.training.identity import Identity
from streamsvm.training.previous import certified_model
from streamsvm.training.stages import Stage
from streamsvm.training.standing import Cohort, Standing

logger = logging.getLogger(__name__)


class Start(NamedTuple):
    standing: Standing
    cohort: Cohort | None = None  # whose solver has its states in
    checkpoint: Checkpoint | None = None


class Snapshot(NamedTuple):
    """A loop between two steps."""

    standing: Standing
    stages: Sequence[Stage]
    cohort: Cohort
    states: Mapping[int, Any]
    engine: Engine


class RunFiles:
    """The model file and the checkpoint of a run. Either may be absent."""

    def __init__(
        self,
        model: Path | None = None,
        checkpoint: Path | None = None,
        resume: bool = False,
        restart: bool = False,
        keep: bool = False,
    ) -> None:
        if resume and restart:
            raise UsageError("--resume and --restart contradict each other. Pass one of them.")
        self.model_path, self._resume, self.keeps_checkpoint = model, resume, keep
        self._writer = None if checkpoint is None else CheckpointWriter(checkpoint)
        self.found: Checkpoint | None = None  # to resume from, until the run has done so
        self.saved: Saved | None = None
        self.also_saved: dict[str, Any] = {}
        self.has_finished = self._is_private = False
        self._is_resumable = False  # It has saved or resumed a checkpoint.
        if checkpoint is not None and not restart and is_checkpoint(checkpoint):
            if resume:
                self.found = newest_whole(checkpoint)
            elif Checkpoint(checkpoint).header["stop_reason"] != "converged":
                raise UsageError(
                    f"{checkpoint} holds an unfinished run. "
                    "Pass --resume to continue it, or --restart to discard it."
                )

    @contextmanager
    def with_some_checkpoint(self, backend: Backend) -> Iterator[None]:
        """A run that keeps no checkpoint still needs one to go back to, if it can lose workers."""
        with ExitStack() as stack:
            if self._writer is None and backend.can_lose_workers:
                scratch = backend.resources.scratch
                folder = stack.enter_context(workspace(scratch / "streamsvm.checkpoint"))
                self._writer, self._is_private = CheckpointWriter(folder / "checkpoint"), True
            yield

    def bind(self, identity: Identity) -> None:
        """Say whose files these are, and refuse the checkpoint of another. This changes no file."""
        self._identity, self._last_chance = identity, time.monotonic()
        if self.found:
            what = f"The checkpoint {self.found.folder}"
            remedy = "--restart to discard it, or name another with --checkpoint"
            self._require_own(Identity.from_document(self.found.header), what, f"pass {remedy}")

    def earlier_model(self, identity_of: Callable[[LinearModel], Identity]) -> LinearModel | None:
        """The certified model that --resume finds in place of a checkpoint, or a refusal of it."""
        if not self._resume or self.found:
            return None
        self._resume = False
        if (model := certified_model(self.model_path)) is None:
            logger.info("There is no checkpoint to resume, so training starts afresh.")
            return None
        remedy = "leave out --resume to replace it, or name another with -o"
        self._require_own(identity_of(model), f"The model {self.model_path}", remedy)
        return model

    def _require_own(self, earlier: Identity, what: str, remedy: str) -> None:
        if other := self._identity.mismatch(earlier):
            if flags := self._identity.missing_flags(earlier):
                remedy = f"add {flags} to continue it. Otherwise {remedy}"
            raise InputError(f"{what} belongs to {other}. {remedy[0].upper()}{remedy[1:]}.")

    def note_finished(self) -> None:
        self.has_finished = True
        logger.info(
            "The run has already finished: %s is certified, with nothing left to do.",
            self.model_path,
        )

    def resumed(self, stages: Sequence[Stage], afresh: Standing) -> Start | None:
        found, self.found = self.found, None
        if found is None:
            return None
        self._resume, self._is_resumable = False, True
        start = self._start_in(found, stages, afresh)
        if "core.needs_decimals" in found.header["scalars"] or not self._identity.is_rounded():
            return start
        logger.info("The checkpoint's figures are of rounded values, so only its weights are kept.")
        return Start(start.standing.unproven())

    def last_saved(self, stages: Sequence[Stage], afresh: Standing) -> Start:
        assert self._writer is not None
        return self._start_in(newest_whole(self._writer.folder), stages, afresh)

    def is_due(self, every: float) -> bool:
        return time.monotonic() - self._last_chance >= every

    def save(self, snapshot: Snapshot, stop_reason: str | None) -> None:
        if self._writer is not None and not (stop_reason and self._is_private):
            standing, stages, _, states, engine = snapshot
            by_lane = {standing.lane(place): state for place, state in states.items()}
            values = contents.core_values(standing, stages, states) | contents.state_values(
                by_lane, engine
            )
            header = self._header(snapshot) | {"stop_reason": stop_reason}
            self._writer.save(header, values | self.also_saved)
            self.saved, self._is_resumable = Saved(standing.sums.iterations, time.time()), True
        self._last_chance = time.monotonic()

    def remove_checkpoint(self) -> None:
        if self._writer is not None:
            self._writer.remove()

    def how_to_continue(self) -> str:
        if self._writer is None or self._is_private:
            return "this run keeps no checkpoint"
        return f"the checkpoint is saved in {self._writer.folder}, and --resume continues from it"

    def what_stands(self) -> str:
        """For a run that ends with no chance to save."""
        return self.how_to_continue() if self._is_resumable else "this run has saved no checkpoint"

    def _header(self, snapshot: Snapshot) -> dict[str, Any]:
        stage, identity = snapshot.stages[snapshot.cohort.stage], self._identity
        header = identity.to_document() | {
            "method": asdict(stage.method),
            "solver": stage.name,
            "state_version": stage.solver.state_version,
        }
        problems = len(snapshot.standing.members)
        if problems == 1 and identity.objective.is_plain and not identity.search:
            return {"version": 1} | header
        cohort = {"seats": snapshot.cohort.seats, "seated": list(snapshot.states)}
        version = 2 if identity.objective.kernel == "linear" else 3
        return {"version": version} | header | {"problems": problems} | cohort

    def _start_in(self, checkpoint: Checkpoint, stages: Sequence[Stage], afresh: Standing) -> Start:
        assert self._writer is not None
        self._writer.standing = header = checkpoint.header
        is_same_method = Method.from_document(header["method"]) == stages[0].method
        solvers = [stage.name for stage in stages] if is_same_method else []
        readers = [(stage.name, stage.solver.state_version) for stage in stages]
        writer = header["solver"], header["state_version"]
        if not (is_same_method and writer in readers):
            standing = contents.standing_in(checkpoint, afresh, [])
            logger.info(
                "The checkpoint is of another solver or other solver settings, "
                "so training starts from its saved model, whose gap is %.2e.",
                standing.sums.gap,
            )
            return Start(standing)
        standing = contents.standing_in(checkpoint, afresh, solvers)
        finished = ", where the run had already finished" * (header["stop_reason"] == "converged")
        which = "" if self._is_private else f" {checkpoint.folder}"
        logger.info("Resuming%s at iteration %d%s.", which, standing.sums.iterations, finished)
        # With less memory than before, some must start again from their weights.
        stage = readers.index(writer)
        seats = min(header.get("seats", 1), stages[stage].seats)
        if not (places := header.get("seated", [0])[:seats]):
            return Start(standing)
        return Start(standing, Cohort(stage, places, seats), checkpoint)
