"""What a search has found so far. It is saved in the checkpoint of the run that is under way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from streamsvm.arrays import Array

Entry = dict[str, Any]  # a setting and its scores


@dataclass(frozen=True)
class Ledger:
    results: Sequence[Entry] = ()  # of the first settings
    batch: int = 0  # The run under way is for so many more, or for the winner if this is 0.
    passes: float = 0.0  # before that run
    seconds: float = 0.0
    best: int = 0  # a place in `results`
    calibration: dict[str, Any] | None = None  # from its held-out scores
    best_weights: Array | None = None  # for each of its problems, the mean over the folds
    neighbours: Array | None = None  # the weights of the last setting, for the next to start from
    counts_weights: bool = False  # Earlier releases' scores knew neither weights nor a rarer class.
