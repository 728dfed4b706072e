"""Where a run starts: afresh, from its checkpoint, or from a model that it wrote before."""

import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.arrays import Vector
from streamsvm.engine.threaded import ThreadedEngine
from streamsvm.errors import InputError, StreamSVMError, UsageError
from streamsvm.models.linear import LinearModel, load_model
from streamsvm.settings import Method, Objective, flag
from streamsvm.solvers.solver import Solver
from streamsvm.store.reading import Store
from streamsvm.training.checkpoint import Checkpoint, CheckpointWriter, is_checkpoint
from streamsvm.training.flattening import flatten, unflatten
from streamsvm.training.record import HISTORY_COLUMNS, Record

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Identity:
    """What makes two runs the same one."""

    data: dict[str, Any]
    objective: Objective
    method: Method

    @classmethod
    def of(cls, store: Store, objective: Objective, method: Method) -> "Identity":
        data = {"rows": store.rows, "features": store.features}
        return cls(data | {"fingerprint": store.manifest.fingerprint}, objective, method)

    def mismatch(self, data: dict[str, Any], objective: Objective) -> str | None:
        """How the problem of an earlier run differs from this one, if it does."""
        if data["fingerprint"] != self.data["fingerprint"]:
            then, now = (
                f"{some['rows']:,} rows, {some['features']:,} features, "
                f"fingerprint {some['fingerprint'][:8]}"
                for some in (data, self.data)
            )
            return f"other data ({then}; now {now})"
        ours = asdict(self.objective)
        changes = [
            f"{flag(name)} was {value}, now {ours[name]}"
            for name, value in asdict(objective).items()
            if value != ours[name]
        ]
        return f"another objective ({'; '.join(changes)})" if changes else None


@dataclass(frozen=True)
class Start:
    record: Record
    weights: Vector | None = None  # for the solver to start from, unless it has
    checkpoint: Checkpoint | None = None  # its own state here
    finished: LinearModel | None = None  # a model that leaves nothing to do

    @property
    def resumed_from(self) -> int | None:
        return None if self.weights is None else self.record.iterations


class RunFiles:
    """The model file and the checkpoint of a run. Either may be absent."""

    def __init__(
        self, model: Path | None, checkpoint: Path | None, resume: bool, restart: bool, keep: bool
    ) -> None:
        if resume and restart:
            raise UsageError("--resume and --restart contradict each other. Pass one of them.")
        self.model_path, self._resume, self.keeps_checkpoint = model, resume, keep
        self._writer = None if checkpoint is None else CheckpointWriter(checkpoint)
        self._found = None
        if checkpoint is not None and not restart and is_checkpoint(checkpoint):
            self._found = Checkpoint(checkpoint)
            if not resume and self._found.header["stop_reason"] != "converged":
                raise UsageError(
                    f"{checkpoint} holds an unfinished run. "
                    "Pass --resume to continue it, or --restart to discard it."
                )

    def find_start(
        self, identity: Identity, solver: Solver[Any], tol: float, zero: Record
    ) -> Start:
        """Decide where to start, and say so. This changes no file."""
        self._identity = identity
        if not self._resume:
            return Start(zero)
        if self._found is not None:
            return self._from_checkpoint(self._found, solver)
        model = self._converged_model()
        if model is None:
            logger.info("There is no checkpoint to resume, so training starts afresh.")
            return Start(zero)
        if mismatch := identity.mismatch(model.meta["data"], model.objective):
            logger.info(
                "There is no checkpoint, and %s is a model of %s, so training starts afresh.",
                self.model_path,
                mismatch,
            )
            return Start(zero)
        record = _record_of(model)
        if record.gap > tol:
            logger.info(
                "Starting from the saved model %s, whose gap is %.2e.", self.model_path, record.gap
            )
            return Start(record, record.w)
        logger.info(
            "The run has already finished: %s is certified, with nothing left to do.",
            self.model_path,
        )
        return Start(record, record.w, finished=model)

    def restore(self, start: Start, solver: Solver[Any], engine: ThreadedEngine) -> Any:
        """The solver's saved state, with its rows put back in the engine; or None."""
        if (checkpoint := start.checkpoint) is None:
            return None  # An older checkpoint stays until this run has one to put in its place.
        for name in checkpoint.names("rows"):
            checkpoint.read_into(f"rows.{name}", engine.row_state[name].windows())
        working = checkpoint.values("working")
        engine.restore_working_set(working["working.rows"], working["working.vectors"])
        return unflatten(solver.state_type, checkpoint.values("state"), "state")

    def save(
        self,
        record: Record,
        solver: Solver[Any],
        state: Any,
        engine: ThreadedEngine,
        stop_reason: str | None,
    ) -> None:
        if self._writer is None:
            return
        header = asdict(self._identity)
        header |= {"state_version": solver.state_version, "stop_reason": stop_reason}
        values = flatten(record, "core") | flatten(state, "state")
        values |= {f"rows.{name}": vector for name, vector in engine.row_state.vectors.items()}
        values["working.rows"] = engine.working_set.numbers.copy()
        values["working.vectors"] = list(engine.working_set.vectors)
        self._writer.save(header, values)

    def remove_checkpoint(self) -> None:
        if self._writer is not None:
            self._writer.remove()

    def how_to_continue(self) -> str:
        if self._writer is None:
            return "this run keeps no checkpoint"
        return f"the checkpoint is saved in {self._writer.folder}, and --resume continues from it"

    def _from_checkpoint(self, checkpoint: Checkpoint, solver: Solver[Any]) -> Start:
        header = checkpoint.header
        objective = Objective.from_document(header["objective"])
        if mismatch := self._identity.mismatch(header["data"], objective):
            raise InputError(
                f"The checkpoint {checkpoint.folder} belongs to {mismatch}. "
                "Pass --restart to discard it, or name another with --checkpoint."
            )
        record = unflatten(Record, checkpoint.values("core"), "core")
        is_same_method = Method.from_document(header["method"]) == self._identity.method
        if not is_same_method or header["state_version"] != solver.state_version:
            logger.info(
                "The checkpoint is of another solver or other solver settings, "
                "so training starts from its saved model, whose gap is %.2e.",
                record.gap,
            )
            return Start(record.with_fresh_patience(), record.w)
        if header["stop_reason"] == "stalled":
            record = record.with_fresh_patience()
        finished = ", where the run had already finished" * (header["stop_reason"] == "converged")
        logger.info(
            "Resuming %s at iteration %d%s.", checkpoint.folder, record.iterations, finished
        )
        return Start(record, record.w, checkpoint)

    def _converged_model(self) -> LinearModel | None:
        try:
            model = None if self.model_path is None else load_model(self.model_path)
        except StreamSVMError:
            return None
        return model if model and model.meta["result"]["converged"] else None


def _record_of(model: LinearModel) -> Record:
    result = model.meta["result"]
    history = [[entry[column] for column in HISTORY_COLUMNS] for entry in model.meta["history"]]
    names = "objective", "lower_bound", "iterations", "passes", "seconds"
    table = np.reshape(history, (-1, len(HISTORY_COLUMNS)))
    return Record(model.weights, history=table, **{name: result[name] for name in names})
