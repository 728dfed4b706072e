"""`export` writes a store as LIBSVM text or as labelled sequences, in its input's row order."""

import logging
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path

import numpy as np

from streamsvm.blocks.sequences import SequenceLayout, letters
from streamsvm.files.atomic import require_distinct
from streamsvm.files.locks import exclusive_file
from streamsvm.files.outputs import (
    LIBSVM_TEXT,
    SEQUENCES,
    WEIGHTS,
    cell_delimiter,
    compressor_bytes,
)
from streamsvm.options import ExportCall
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.reporting.events import Advanced
from streamsvm.reporting.plain_text import could_compute, has_controls
from streamsvm.store.external_sort import BYTES_PER_LOAD
from streamsvm.store.libsvm_text import format_rows
from streamsvm.store.reading import Store, as_store
from streamsvm.store.records import Piece
from streamsvm.store.stored_input import ENTRIES_PER_SLICE, in_order
from streamsvm.system.arrays import Vector
from streamsvm.system.threads import ordered_map

logger = logging.getLogger(__name__)

# Python formats float64 values, and makes an object for each one.
_BYTES_PER_SLICE = 256 * ENTRIES_PER_SLICE


def export(call: ExportCall) -> None:
    """Write the store's rows, and their row weights if `weight_file` is given."""
    source, target = as_store(call.store), Path(call.output)
    overwrite, listener = call.overwrite, call.listener
    weights_path = None if call.weight_file is None else Path(call.weight_file)
    require_distinct(target, source.path)
    if weights_path:
        require_distinct(weights_path, source.path, target)
    elif source.weighted:
        raise UsageError(
            f"The rows of {source.path} have weights, for which the text has no place. "
            "--weight-file writes them, or leaves them out if it names /dev/null."
        )
    names = _label_names(source, target)
    if source.manifest.columns.hash_bits:
        logger.warning("The text has the hashed columns, so a model must not hash it again.")
    if source.manifest.columns.design:
        logger.warning("The text has the stored features: no names, means or tf-idf weights.")
    kind = SEQUENCES if isinstance(source.layout, SequenceLayout) else LIBSVM_TEXT

    resources = call.resources(target)
    resources = resources.beside(source.held_bytes + compressor_bytes(target, weights_path))
    largest = source.largest_block_bytes
    per_thread = BYTES_PER_LOAD + _BYTES_PER_SLICE
    threads, spare = resources.share(per_thread + largest, per_thread, f"export {source.path}")

    def format_slice(piece: Piece) -> tuple[bytes, Vector]:
        return _lines(piece, source, names), piece.weights

    with (
        exclusive_file(target, kind, overwrite) as file,
        exclusive_file(weights_path, WEIGHTS, overwrite) if weights_path else nullcontext() as side,
        ThreadPoolExecutor(threads) as pool,
        in_order(
            source, resources.scratch, pool, threads, spare, listener, source.multilabel
        ) as slices,
    ):
        written = 0
        for text, weights in ordered_map(format_slice, slices, pool, threads + 1):
            written += file.write(text)
            if side:
                side.write(b"".join(b"%r\n" % weight for weight in weights.tolist()))
            listener(Advanced("writing", written, None))


def _label_names(store: Store, target: Path) -> list[str]:
    """Return the text of each class, or refuse a label that the file could not hold safely."""
    names = [str(label) for label in store.classes]
    kind, spelling = "LIBSVM text", r"[^\s:#,;][^\s:,;]*"
    if store.manifest.length:
        kind, spelling = "A line of text", r'[^\s#>,;"]([^\t\r\n,;"]*[^\s,;"])?'
    for name in names:
        if not re.fullmatch(spelling, name) or has_controls(name):
            raise InputError(f"{kind} cannot hold the label {name!r} of {store.path}.")
        is_text = isinstance(store.classes[0], str)
        if is_text and cell_delimiter(target) and could_compute(name):
            raise UsageError(
                f"A spreadsheet would run the label {name!r} as a formula. "
                f"End the name of {target} in .txt."
            )
    return names or [""]


def _lines(piece: Piece, store: Store, names: list[str]) -> bytes:
    """Return the text of some rows. `names` has the text of each class."""
    if sets := piece.label_sets:  # Each row then has a text of its own.
        labels = [names[code] for code in sets.codes.tolist()]
        names = [",".join(labels[start:stop]) for start, stop in pairwise(sets.indptr.tolist())]
        piece = piece._replace(labels=np.arange(len(names)))
    elif store.measurements:
        names = [repr(number).removesuffix(".0") for number in piece.labels.tolist()]
        piece = piece._replace(labels=np.arange(len(names)))
    if isinstance(store.layout, SequenceLayout):
        return _sequence_lines(piece, names, bool(store.classes) or store.measurements)
    base = 1 if store.manifest.index_base is None else store.manifest.index_base
    text = format_rows(piece.rows, piece.labels, names, base).tobytes()
    if "" in names:  # An empty row without a label would be a blank line.
        text = re.sub(rb"(?m)^\n", b"%d:0\n" % base, text)
    is_first = piece.positions[0] == 0
    return _with_outer_columns(text, store, base) if is_first else text


def _sequence_lines(piece: Piece, names: list[str], has_labels: bool) -> bytes:
    prefixes = [f"{name}\t".encode() if has_labels else b"" for name in names]
    rows = zip(piece.labels.tolist(), letters(piece.rows), strict=True)
    return b"".join(b"%b%b\n" % (prefixes[label], sequence) for label, sequence in rows)


def _with_outer_columns(text: bytes, store: Store, base: int) -> bytes:
    """Add explicit zeros to the first line, if the width or the index base would be lost."""
    if store.features == 0:
        return text
    line, _, rest = text.partition(b"\n")
    tokens, nonzeros = line.split(), store.column("nonzeros")
    first, last = b"0:0", b"%d:0" % (store.features - 1 + base)
    if base == 0 and not nonzeros[0] and first not in tokens:
        tokens.insert(0 if b":" in tokens[0] else 1, first)
    if not nonzeros[-1] and last not in tokens:
        tokens.append(last)
    return b" ".join(tokens) + b"\n" + rest
