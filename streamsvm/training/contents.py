"""A run's standing and its solver's states, as the named values of a checkpoint."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamsvm.engine.driver import Engine
from streamsvm.engine.paged import LongVectors
from streamsvm.training.checkpoint import Checkpoint
from streamsvm.training.flattening import flatten, unflatten
from streamsvm.training.log import Log
from streamsvm.training.record import Record
from streamsvm.training.stages import Stage
from streamsvm.training.standing import Member, Standing


def core_values(
    standing: Standing, stages: Sequence[Stage], seated: Collection[int]
) -> dict[str, Any]:
    """A lone problem's record is the sums, under the same names.

    Problems may be tens of thousands, so those that no solver holds leave out their defaults.
    """
    values = flatten(standing.log, "core") | flatten(standing.sums, "core")
    values["core.needs_decimals"] = standing.needs_decimals
    for place, member in enumerate(standing.members):
        if member.has_begun:
            own = _prefix("core", standing.lane(place))
            record = flatten(member.record, own)
            if place not in seated and len(standing.members) > 1:
                record = {key: it for key, it in record.items() if not _is_default(key, it)}
            values |= record | {f"{own}.solver": stages[member.stage].name}
    return values


def standing_in(checkpoint: Checkpoint, afresh: Standing, solvers: Sequence[str]) -> Standing:
    """A problem that was with none of these solvers goes to the first."""
    values, begun = checkpoint.values("core"), {}
    for place in range(len(afresh.members)):
        if f"{(own := _prefix('core', afresh.lane(place)))}.w" in values:
            record = unflatten(Record, values, own)
            solver = values.get(f"{own}.solver", checkpoint.header["solver"])
            if solver not in solvers or checkpoint.header["stop_reason"] == "stalled":
                record = record.with_fresh_patience()
            begun[place] = Member(record, solvers.index(solver) if solver in solvers else 0)
    log, needs_decimals = unflatten(Log, values, "core"), values.get("core.needs_decimals", False)
    return replace(afresh.with_members(begun), log=log, needs_decimals=needs_decimals)


def state_values(states: Mapping[str, Any], engine: Engine) -> dict[str, Any]:
    """The states of some lanes, and what the engine holds for them."""
    values: dict[str, Any] = {}
    for lane, state in states.items():
        values |= flatten(state, _prefix("state", lane))
    lanes, working = tuple(states), engine.working_set
    for part, paged in _paged(engine).items():
        values |= {f"{part}.{k}": it for k, it in paged.vectors.items() if k.startswith(lanes)}
    vectors = [name for name in working.vectors if name.startswith(lanes)]
    return values | {"working.rows": working.numbers.copy(), "working.vectors": vectors}


def restore(
    checkpoint: Checkpoint, lanes: tuple[str, ...], kind: type[Any], engine: Engine
) -> list[Any]:
    """The states of these lanes, with their rows put back in the engine."""
    for part, vectors in _paged(engine).items():
        for name in checkpoint.names(part):
            if name.startswith(lanes):
                checkpoint.read_into(f"{part}.{name}", vectors[name].blanks())
    working = checkpoint.values("working")
    names = [name for name in working["working.vectors"] if name.startswith(lanes)]
    engine.restore_working_set(working["working.rows"], names)
    prefixes = (_prefix("state", lane) for lane in lanes)
    return [unflatten(kind, checkpoint.values(own), own) for own in prefixes]


def _is_default(key: str, value: Any) -> bool:
    return np.isscalar(value) and value == getattr(Record, key.rpartition(".")[2], None)


def _prefix(part: str, lane: str) -> str:
    return f"{part}.{lane}".removesuffix(".")


def _paged(engine: Engine) -> dict[str, LongVectors]:
    return {"rows": engine.row_state, "shelf": engine.shelf}
