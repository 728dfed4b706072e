"""A store back to LIBSVM text or to labelled sequences, in the input's row order."""

import logging
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.arrays import Vector
from streamsvm.atomic import atomic_file, require_distinct
from streamsvm.blocks.sequences import SequenceLayout
from streamsvm.errors import InputError
from streamsvm.events import Advanced, Listener, ignore
from streamsvm.resources import PathLike, Resources
from streamsvm.store.libsvm_text import format_rows
from streamsvm.store.reading import Store, as_store
from streamsvm.store.records import Piece, Unpacking
from streamsvm.store.reordering import BYTES_PER_LOAD, Reordering, in_input_order
from streamsvm.threads import ordered_map

logger = logging.getLogger(__name__)

_ENTRIES_PER_SLICE = 2**16
_BYTES_PER_SLICE = 256 * _ENTRIES_PER_SLICE  # Doubles are spelled by Python, an object each.


def export(
    store: Any,
    output: PathLike,
    *,
    weight_file: PathLike | None = None,
    memory: int | str | None = None,
    threads: int | None = None,
    scratch: PathLike | None = None,
    listener: Listener = ignore,
) -> None:
    """Write a store, or the store at a path, as text that converts to the same store.

    That is LIBSVM text, or `label<TAB>sequence` lines for DNA. The text has no place for row
    weights, so they go to `weight_file`.
    """
    source, target = as_store(store), Path(output)
    require_distinct(target, source.path)
    if weight_file is not None:
        require_distinct(Path(weight_file), source.path, target)
    elif source.weighted:
        logger.warning("The text has no place for the rows' weights. --weight-file writes them.")
    manifest, layout = source.manifest, source.manifest.layout
    names = _label_names(source)
    base = 1 if manifest.index_base is None else manifest.index_base
    resources = Resources.resolve(memory, threads, scratch, target)
    largest = max(layout.loading_bytes(block.rows, block.entries) for block in manifest.blocks)
    per_thread = BYTES_PER_LOAD + _BYTES_PER_SLICE
    count, spare = resources.share(per_thread + largest, per_thread, f"export {source.path}")
    form = Unpacking.for_layout(layout, 0)

    def spell(piece: Piece) -> tuple[bytes, Vector]:
        if isinstance(layout, SequenceLayout):
            return _sequence_lines(piece, layout, names), piece.weights
        text = format_rows(piece.rows, piece.labels, names, base).tobytes()
        if not source.classes:  # An empty row without a label would be a blank line.
            text = re.sub(rb"(?m)^\n", b"%d:0\n" % base, text)
        is_first = piece.positions[0] == 0
        return _with_outer_columns(text, source, base) if is_first else text, piece.weights

    with (
        atomic_file(target) as file,
        atomic_file(Path(weight_file)) if weight_file else nullcontext() as weights_file,
        Reordering(in_input_order(source.rows), resources.scratch) as rows,
        ThreadPoolExecutor(count) as pool,
    ):
        for piece in _stored_pieces(source, listener):
            rows.add(piece)
        slices = _slices(rows.pieces(form, pool, count, spare))
        written = 0
        for text, weights in ordered_map(spell, slices, pool, count + 1):
            written += file.write(text)
            if weights_file:
                weights_file.writelines(b"%r\n" % weight for weight in weights.tolist())
            listener(Advanced("writing", written, None))


def _label_names(store: Store) -> list[str]:
    names = [str(label) for label in store.classes]
    kind, spelling = "LIBSVM text", r"[^\s:#,;]+"
    if store.manifest.length:
        kind, spelling = "A line of text", r'[^\s#>,;"]([^\t\r\n,;"]*[^\s,;"])?'
    for name in names:
        if not re.fullmatch(spelling, name):
            raise InputError(f"{kind} cannot hold the label {name!r} of {store.path}.")
    return names or [""]


def _sequence_lines(piece: Piece, layout: SequenceLayout, names: list[str]) -> bytes:
    prefixes = [f"{name}\t".encode() if name else b"" for name in names]
    sequences = layout.letters(piece.rows).view(f"S{layout.features}").ravel().tolist()
    rows = zip(piece.labels.tolist(), sequences, strict=True)
    return b"".join(b"%b%b\n" % (prefixes[label], sequence) for label, sequence in rows)


def _stored_pieces(store: Store, listener: Listener) -> Iterator[Piece]:
    layout, blocks = store.manifest.layout, store.manifest.blocks
    for index, block in enumerate(blocks):
        rows, labels = store.block_rows(index), store.block_labels(index)
        positions, weights = store.block_positions(index), store.block_weights(index)
        weights = np.ones(block.rows) if weights is None else weights
        height = max(block.rows * 8 * _ENTRIES_PER_SLICE // (block.entries + 8 * block.rows), 1)
        for start in range(0, block.rows, height):
            span = slice(start, start + height)
            some = layout.to_sparse(rows.slice(span.start, span.stop))
            yield Piece(some, labels[span], positions[span], weights[span])
        listener(Advanced("reading", store.bytes * (index + 1) // len(blocks), store.bytes))


def _slices(pieces: Iterable[Piece]) -> Iterator[Piece]:
    for piece in pieces:
        rows = piece.rows
        sizes = rows.indptr.view(np.int64) + np.arange(rows.size() + 1)
        cuts = np.searchsorted(sizes, np.arange(0, sizes[-1], _ENTRIES_PER_SLICE))
        edges = np.unique(np.append(cuts, rows.size())).tolist()
        for start, stop in pairwise(edges):
            yield piece.slice(start, stop)


def _with_outer_columns(text: bytes, store: Store, base: int) -> bytes:
    """Add explicit zeros to the first line where the width or the base would otherwise be lost."""
    if store.features == 0:
        return text
    line, _, rest = text.partition(b"\n")
    tokens, nonzeros = line.split(), store.column("nonzeros")
    first, last = b"0:0", b"%d:0" % (store.features - 1 + base)
    if base == 0 and not nonzeros[0] and first not in tokens:
        tokens.insert(1 if store.classes else 0, first)
    if not nonzeros[-1] and last not in tokens:
        tokens.append(last)
    return b" ".join(tokens) + b"\n" + rest
