"""A store can itself be an input, which gives its rows in the order of the original input."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from streamsvm.blocks.label_sets import LabelSets
from streamsvm.blocks.sequences import common_length
from streamsvm.blocks.sparse import SparseRows
from streamsvm.options import InputOptions, Label
from streamsvm.readers import Input, identify
from streamsvm.readers.batch import Batch, beyond, largest_value
from streamsvm.readers.decimals import widened
from streamsvm.readers.file_labels import labels_of_files
from streamsvm.readers.labels import as_measurements
from streamsvm.readers.matching import match, require_base
from streamsvm.readers.reader import Reader, Reading
from streamsvm.readers.vocabulary import merged_words
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.reporting.events import Advanced, Listener, ignore
from streamsvm.store.external_sort import BYTES_PER_LOAD, ExternalSort, in_input_order
from streamsvm.store.reading import Store, as_store, is_store
from streamsvm.store.records import Piece, Unpacking, join
from streamsvm.system.arrays import Array

ENTRIES_PER_SLICE = 2**16


def stores_in(data: Any, options: InputOptions) -> list[Store]:
    """Return the stores that `data` is or names. Any other folder is left to the readers."""
    items = data if isinstance(data, list | tuple) else [data]
    stores = [as_store(item) for item in items if is_store(item, options)]
    if 0 < len(stores) < len(items):
        raise UsageError("Stores and other inputs cannot be mixed. Convert the others first.")
    return stores


def source_of(data: Any, options: InputOptions, expects_table: bool = False) -> Store | Input:
    """Return the data as a store if it is one that serves as it is, or else as an input."""
    if not (stores := stores_in(data, options)):
        return identify(data, options, expects_table)
    is_ready = len(stores) == 1 and not options.file_labels
    return stores[0] if is_ready else StoredInput.of(stores, options)


@contextmanager
def in_order(
    store: Store,
    scratch: Path,
    pool: Executor,
    threads: int,
    spare: int,
    listener: Listener,
    as_sets: bool,
) -> Iterator[Iterator[Piece]]:
    """Sort a store's rows into their input order, and provide them in small slices.

    Columns are numbered from 0. Each thread takes BYTES_PER_LOAD of memory. With `as_sets`, the
    pieces have sets of labels.
    """
    with ExternalSort(in_input_order(store.rows), scratch) as rows:
        for piece in _stored_pieces(store, listener, as_sets):
            rows.add(piece)
        form = Unpacking.for_layout(store.layout, 0)
        form = form._replace(measurements=np.zeros(0) if store.measurements else None)
        yield _slices(rows.pieces(form, pool, threads, spare))


@dataclass(frozen=True)
class StoredInput(Input):
    """This is an input of one or more stores, which are read one after another."""

    @classmethod
    def of(cls, stores: Sequence[Store], options: InputOptions) -> "StoredInput":
        for store in stores[1:]:
            require_alike(stores[0], store)
        files = [
            store.path / "zarr.json" if store.path.is_dir() else store.path for store in stores
        ]
        libraries = sum(store.held_bytes for store in stores)
        fixed = max(store.largest_block_bytes for store in stores)
        labels = labels_of_files(options, [1] * len(stores))
        return cls("store", stores, files, libraries, fixed, 2 * BYTES_PER_LOAD, labels)

    def _reader(self, reading: Reading) -> Reader:
        return _StoreReader(self.data, reading)


def require_alike(first: Store, other: Store) -> None:
    """Refuse stores whose columns differ, since joining them does not reorder any columns."""
    ours, theirs = _meaning(first), _meaning(other)
    if differing := [what for what in ours if ours[what] != theirs[what]]:
        raise InputError(
            f"{other.path} has other columns than {first.path}: they differ in {differing[0]}. "
            "Give the file that it was converted from instead."
        )
    match(first.manifest.columns, other.manifest.columns, str(other.path), is_part=True)


def _meaning(store: Store) -> dict[str, object]:
    """Return all that two stores must share, under what a message calls it."""
    columns, design = store.manifest.columns, store.manifest.columns.design
    return {
        "their format": (bool(store.manifest.length), columns.first_index is None),
        "their names or their order": columns.names,
        "--hash-bits": design.bits if design and design.has_buckets else columns.hash_bits,
        "--missing mean": columns.missing == "mean",
        "which are numbers, categories or text": design and design.kinds,
        "--ngrams": design and design.ngrams,
        "--layer": columns.layer,
    }


class _StoreReader(Reader):
    """This reads stores as batches.

    Its place is the number of the current `store`, and how many of that store's `rows` it has
    given.
    """

    def __init__(self, stores: Sequence[Store], reading: Reading) -> None:
        super().__init__(", ".join(str(store.path) for store in stores), reading)
        self._stores, self._place = stores, {"store": 0, "rows": 0}
        self.indexed = stores[0].manifest.index_base is not None
        parts = [store.manifest.columns.under(reading.options) for store in stores]
        for store, columns in zip(stores, parts, strict=True):
            require_base(columns, str(store.path))
        if reading.labels and (measured := [store for store in stores if store.measurements]):
            if reading.options.label_type == "text" or self._is_multilabel:
                raise UsageError(
                    f"The labels of {measured[0].path} are measurements, so they cannot become "
                    "text or sets of labels. Give it others with --label-file."
                )
            self.encoder.has_measurements = True
        # Indices are joined as they were written. So the base is 0 if any store's is, and otherwise
        # it is uncertain if any store's is.
        parts = [reading.known] * reading.known.takes_rows + parts
        self.columns = min(parts, key=lambda part: (part.base != 0, part.base == 1))
        if design := self.columns.design:
            of_parts = zip(*(it.design.words for it in parts if it.design), strict=True)
            words = tuple(functools.reduce(merged_words, each) for each in of_parts)
            self.columns = replace(self.columns, design=replace(design, words=words))

    @property
    def _is_multilabel(self) -> bool:
        return self._reading.options.multilabel or any(it.multilabel for it in self._stores)

    @property
    def _file(self) -> int:
        return int(self._place["store"])

    def position(self) -> tuple[int, int | None]:
        sizes, (number, rows) = [store.bytes for store in self._stores], self._place.values()
        current = sum(
            store.bytes * rows // store.rows for store in self._stores[number : number + 1]
        )
        return sum(sizes[:number]) + current, sum(sizes)

    def _batches(self, pool: Executor) -> Iterator[Batch]:
        reading, place = self._reading, self._place
        assert reading.scratch is not None
        as_sets, spare = self._is_multilabel and reading.labels, reading.spare_bytes // 2
        self.vocabulary.open(self.columns)
        for store in self._stores[place["store"] :]:
            translate = self.vocabulary.translator(store.manifest.columns.design)
            labels = (
                store.classes
                if as_sets or (store.classes and reading.labels)
                else [None] * max(len(store.classes), 1)
            )
            codes = None if store.measurements and reading.labels else self._codes(store, labels)
            if as_sets:
                self.encoder.declare(store.classes, self.name)
            self._require_one_kind_of_label()
            with in_order(
                store, reading.scratch, pool, reading.threads, spare, ignore, as_sets
            ) as pieces:
                for piece in pieces:
                    if (done := place["rows"] - int(piece.positions[0])) < len(piece.labels):
                        rest = join([piece.slice(done, len(piece.labels))])
                        place["rows"] += len(rest.labels)
                        yield translate(self._batch(store, rest)).labelled(_recoded(rest, codes))
            place |= {"store": place["store"] + 1, "rows": 0}

    def _codes(self, store: Store, labels: Sequence[Label | None]) -> Array:
        """Return the code of each of a store's labels, or its number if they are measurements."""
        encoder, name = self.encoder, str(store.path)
        if not (encoder.has_measurements and self._reading.labels):
            with suppress(ValueError):  # Only a measurement is refused, as it is again below.
                return encoder.packed([encoder.code(label, self.name) for label in labels], name)
        return as_measurements(labels, name)

    def _batch(self, store: Store, piece: Piece) -> Batch:
        """Return stored rows as a batch, with the indices and the values that the input had."""
        batch = Batch(
            piece.rows, piece.labels, weights=piece.weights, is_half=store.manifest.is_half
        )
        if store.manifest.length:
            return replace(batch, length=common_length(piece.rows))
        (indptr, indices, values), base = piece.rows, store.manifest.index_base or 0
        rows = SparseRows(indptr, indices.astype(np.uint32) + np.uint32(base), values)
        ends = 0 if self.columns.base == 0 else base, store.features - 1 + base
        batch = replace(batch, rows=rows, lowest_index=ends[0], highest_index=ends[1])
        if values is None:
            return batch
        dtype, is_rounded = self._reading.dtype, store.manifest.is_rounded
        if float(np.abs(values).max(initial=0)) > largest_value(dtype):
            raise InputError(f"A value of {store.path} {beyond(largest_value(dtype))}.")
        rows = rows._replace(values=widened(values) if is_rounded else values)
        return replace(batch, rows=rows).narrowed(dtype, known_short=is_rounded)


def _recoded(piece: Piece, codes: Array | None) -> Array | LabelSets:
    """Return a piece's labels under these codes. Measurements that are kept have none."""
    if codes is None:
        return piece.labels
    if piece.label_sets:
        return piece.label_sets.recoded(codes)
    return codes[piece.labels] if len(codes) > 1 else np.repeat(codes, len(piece.labels))


def _stored_pieces(store: Store, listener: Listener, as_sets: bool) -> Iterator[Piece]:
    """Yield a store's rows in their stored order, in sparse pieces of a bounded size."""
    layout, blocks = store.manifest.layout, store.manifest.blocks
    for index, block in enumerate(blocks):
        rows, labels = store.block_rows(index), store.block_labels(index)
        positions, weights = store.block_positions(index), store.block_weights(index)
        weights = np.ones(block.rows) if weights is None else weights
        sets = store.block_label_sets(index) if as_sets else None
        names = store.block_names(index)
        size = block.entries + (block.label_entries or 0) + 8 * block.rows
        size += (block.name_bytes or 0) // 4
        height = max(block.rows * 8 * ENTRIES_PER_SLICE // size, 1)
        for start in range(0, block.rows, height):
            span = slice(start, start + height)
            some = layout.to_sparse(rows.slice(span.start, span.stop))
            some = names.slice(span.start, span.stop).attached_to(some) if names else some
            own = sets and sets.slice(span.start, span.stop)
            yield Piece(some, labels[span], positions[span], weights[span], own)
        listener(Advanced("reading", store.bytes * (index + 1) // len(blocks), store.bytes))


def _slices(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Cut pieces into slices of about ENTRIES_PER_SLICE entries, with one more for each row."""
    for piece in pieces:
        rows = piece.rows
        sizes = rows.indptr.view(np.int64) + np.arange(rows.size() + 1)
        sizes += piece.label_sets.indptr.view(np.int64) if piece.label_sets else 0
        cuts = np.searchsorted(sizes, np.arange(0, sizes[-1], ENTRIES_PER_SLICE))
        edges = np.unique(np.append(cuts, rows.size())).tolist()
        for start, stop in pairwise(edges):
            yield piece.slice(start, stop)
