"""Where a run starts: afresh, from its checkpoint, or from a model that it wrote before."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from streamsvm.arrays import Vector
from streamsvm.atomic import workspace
from streamsvm.blocks.kmers.feature_map import KmerMap
from streamsvm.columns import Columns
from streamsvm.engine.driver import Engine
from streamsvm.engine.paged import LongVectors
from streamsvm.errors import InputError, StreamSVMError, UsageError
from streamsvm.models.linear import LinearModel, describe_features, kmers_of, load_model
from streamsvm.settings import Kmers, Method, Objective, flag, format_ranges
from streamsvm.solvers.solver import Solver
from streamsvm.store.reading import Store
from streamsvm.training.checkpoint import Checkpoint, CheckpointWriter, is_checkpoint, newest_whole
from streamsvm.training.flattening import flatten, unflatten
from streamsvm.training.record import Record
from streamsvm.training.stages import Stage

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Identity:
    """What makes two runs solve the same problem."""

    data: dict[str, Any]
    objective: Objective
    kmers: KmerMap | None
    columns: Columns = field(
        default_factory=Columns
    )  # They go into the model, and change no optimum.

    @classmethod
    def of(cls, store: Store, objective: Objective, kmers: KmerMap | None) -> "Identity":
        data = {"rows": store.rows, "features": store.features}
        return cls(
            data | {"fingerprint": store.manifest.fingerprint},
            objective,
            kmers,
            store.manifest.columns,
        )

    def to_document(self) -> dict[str, Any]:
        features = {"feature_map": describe_features(self.kmers)}
        return {"data": self.data, "objective": asdict(self.objective)} | features

    def mismatch(self, earlier: "Identity") -> str | None:
        """How the problem of an earlier run differs from this one, if it does."""
        if earlier.data["fingerprint"] != self.data["fingerprint"]:
            then, now = (
                f"{some['rows']:,} rows, {some['features']:,} features, "
                f"fingerprint {some['fingerprint'][:8]}"
                for some in (earlier.data, self.data)
            )
            return f"other data ({then}; now {now})"
        changes = _changes(earlier.objective, self.objective) + self.kmer_changes(earlier.kmers)
        return f"another objective ({'; '.join(changes)})" if changes else None

    def kmer_changes(self, earlier: KmerMap | None) -> list[str]:
        return _changes(earlier.settings, self.kmers.settings) if earlier and self.kmers else []


def _changes(earlier: Objective | Kmers, now: Objective | Kmers) -> list[str]:
    def shown(name: str, value: Any) -> Any:
        return format_ranges(value) if name == "spectrum" else value

    return [
        f"{flag(name)} was {shown(name, value)}, now {shown(name, getattr(now, name))}"
        for name, value in asdict(earlier).items()
        if value != getattr(now, name)
    ]


@dataclass(frozen=True)
class Start:
    record: Record
    weights: Vector | None = None  # for the solver to start from, unless it has
    checkpoint: Checkpoint | None = None  # its own state here
    finished: LinearModel | None = None  # a model that leaves nothing to do
    stage: int = 0
    is_warm: bool = False  # The weights are of another run, and their objective is not known.
    reached: Record | None = None  # before lost workers set the run back

    @property
    def resumed_from(self) -> int | None:
        return None if self.weights is None or self.is_warm else self.record.iterations


class RunFiles:
    """The model file and the checkpoint of a run. Either may be absent."""

    def __init__(
        self, model: Path | None, checkpoint: Path | None, resume: bool, restart: bool, keep: bool
    ) -> None:
        if resume and restart:
            raise UsageError("--resume and --restart contradict each other. Pass one of them.")
        self.model_path, self._resume, self.keeps_checkpoint = model, resume, keep
        self._writer = None if checkpoint is None else CheckpointWriter(checkpoint)
        self._found, self._is_private = None, False
        self._is_resumable = False  # It has saved or resumed a checkpoint.
        if checkpoint is not None and not restart and is_checkpoint(checkpoint):
            self._found = newest_whole(checkpoint) if resume else Checkpoint(checkpoint)
            if not resume and self._found.header["stop_reason"] != "converged":
                raise UsageError(
                    f"{checkpoint} holds an unfinished run. "
                    "Pass --resume to continue it, or --restart to discard it."
                )

    @contextmanager
    def with_some_checkpoint(self, scratch: Path) -> Iterator[None]:
        """A run that keeps no checkpoint still needs one to go back to, if it can lose workers."""
        with ExitStack() as stack:
            if self._writer is None:
                folder = stack.enter_context(workspace(scratch / "streamsvm.checkpoint"))
                self._writer, self._is_private = CheckpointWriter(folder / "checkpoint"), True
            yield

    def find_start(
        self, identity: Identity, stages: Sequence[Stage], tol: float, afresh: Start
    ) -> Start:
        """Decide where to start, and say so. This changes no file."""
        self._identity = identity
        if not self._resume:
            return afresh
        if self._found is not None:
            self._is_resumable = True
            return self._from_checkpoint(self._found, stages)
        model = self._converged_model()
        if model is None:
            logger.info("There is no checkpoint to resume, so training starts afresh.")
            return afresh
        if mismatch := identity.mismatch(
            Identity(model.meta["data"], model.objective, model.kmers)
        ):
            logger.info(
                "There is no checkpoint, and %s is a model of %s, so training starts afresh.",
                self.model_path,
                mismatch,
            )
            return afresh
        record = Record.of_model(model)
        if record.gap > tol or model.columns != identity.columns:
            logger.info(
                "Starting from the saved model %s, whose gap is %.2e.", self.model_path, record.gap
            )
            return Start(record, record.w)
        logger.info(
            "The run has already finished: %s is certified, with nothing left to do.",
            self.model_path,
        )
        return Start(record, record.w, finished=model)

    def last_saved(self, stages: Sequence[Stage]) -> Start:
        assert self._writer is not None
        return self._from_checkpoint(newest_whole(self._writer.folder), stages)

    def restore(self, start: Start, solver: Solver[Any], engine: Engine) -> Any:
        """The solver's saved state, with its rows put back in the engine; or None."""
        if (checkpoint := start.checkpoint) is None:
            return None  # An older checkpoint stays until this run has one to put in its place.
        for part, vectors in _paged(engine).items():
            for name in checkpoint.names(part):
                checkpoint.read_into(f"{part}.{name}", vectors[name].blanks())
        working = checkpoint.values("working")
        engine.restore_working_set(working["working.rows"], working["working.vectors"])
        return unflatten(solver.state_type, checkpoint.values("state"), "state")

    def save(
        self,
        record: Record,
        stage: Stage,
        state: Any,
        engine: Engine,
        stop_reason: str | None,
    ) -> bool:
        """Whether there was a checkpoint to save to."""
        if self._writer is None or (stop_reason and self._is_private):
            return False
        header = self._identity.to_document() | {
            "method": asdict(stage.method),
            "solver": stage.name,
        }
        header |= {"state_version": stage.solver.state_version, "stop_reason": stop_reason}
        values = flatten(record, "core") | flatten(state, "state")
        for part, paged in _paged(engine).items():
            values |= {f"{part}.{name}": vector for name, vector in paged.vectors.items()}
        values["working.rows"] = engine.working_set.numbers.copy()
        values["working.vectors"] = list(engine.working_set.vectors)
        self._writer.save(header, values)
        self._is_resumable = True
        return True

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

    def _from_checkpoint(self, checkpoint: Checkpoint, stages: Sequence[Stage]) -> Start:
        header = checkpoint.header
        objective = Objective.from_document(header["objective"])
        if mismatch := self._identity.mismatch(
            Identity(header["data"], objective, kmers_of(header))
        ):
            raise InputError(
                f"The checkpoint {checkpoint.folder} belongs to {mismatch}. "
                "Pass --restart to discard it, or name another with --checkpoint."
            )
        assert self._writer is not None
        self._writer.standing, record = header, checkpoint.record()
        writer = Method.from_document(header["method"]), header["solver"], header["state_version"]
        readers = [(stage.method, stage.name, stage.solver.state_version) for stage in stages]
        if writer not in readers:
            logger.info(
                "The checkpoint is of another solver or other solver settings, "
                "so training starts from its saved model, whose gap is %.2e.",
                record.gap,
            )
            return Start(record.with_fresh_patience(), record.w)
        if header["stop_reason"] == "stalled":
            record = record.with_fresh_patience()
        finished = ", where the run had already finished" * (header["stop_reason"] == "converged")
        which = "" if self._is_private else f" {checkpoint.folder}"
        logger.info("Resuming%s at iteration %d%s.", which, record.iterations, finished)
        return Start(record, record.w, checkpoint, stage=readers.index(writer))

    def _converged_model(self) -> LinearModel | None:
        try:
            model = None if self.model_path is None else load_model(self.model_path)
        except StreamSVMError:
            return None
        return model if model and model.meta["result"]["converged"] else None


def _paged(engine: Engine) -> dict[str, LongVectors]:
    return {"rows": engine.row_state, "shelf": engine.shelf}
