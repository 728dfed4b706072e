"""A model of gapped k-mers is exported as each L-mer and its weight, which deltaSVM reads."""

import itertools
import logging
from pathlib import Path

from streamsvm.blocks.sequences import BASES
from streamsvm.features.coefficients import bytes_of
from streamsvm.features.feature_map import LmerWeights
from streamsvm.files.locks import exclusive_file
from streamsvm.files.outputs import LMER_TABLE, compressor_bytes
from streamsvm.models.model import Model
from streamsvm.options import ExportCall
from streamsvm.reporting.events import Advanced

logger = logging.getLogger(__name__)

_ENDING = 6  # The L-mers that differ only in so many last bases are formatted at once.


def export(model: Model, weights: LmerWeights, output: Path, call: ExportCall) -> None:
    """Write a line for each L-mer, in alphabetical order, with its weight in each output."""
    fixed, working = model.feature_map.scoring_bytes(model.outputs, compressor_bytes(output))
    call.resources(output).share(fixed + bytes_of(model.coef), working, f"write {output}")
    if model.outputs > 1:
        logger.info("The table has a column for each class, in the order that info shows.")
    span = weights.length
    endings, beginnings = _words(min(span, _ENDING)), _words(max(span - _ENDING, 0))
    with exclusive_file(output, LMER_TABLE, call.overwrite) as file:
        tables = [it.reshape(len(beginnings), -1) for it in weights.by_output]
        for k, beginning in enumerate(beginnings):
            line = beginning + b"%b" + b"\t%.10g" * len(tables) + b"\n"
            rows = zip(endings, *(table[k].tolist() for table in tables), strict=True)
            file.write(b"".join([line % row for row in rows]))
            call.listener(Advanced("writing", k + 1, len(beginnings)))


def _words(length: int) -> list[bytes]:
    return list(map(bytes, itertools.product(BASES, repeat=length)))
