"""`explain MODEL DATA` gives each base's share of its sequence's score, as the data is read."""

import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from streamsvm.blocks.sequences import BASES, MIXED
from streamsvm.features.gapped.feature_map import GappedMap
from streamsvm.features.kmers.feature_map import KmerMap
from streamsvm.features.shares import Measured, Shares
from streamsvm.files.atomic import require_distinct
from streamsvm.files.locks import exclusive_file
from streamsvm.files.outputs import SHARES, cell_delimiter, compressor_bytes
from streamsvm.models.loading import as_model
from streamsvm.models.model import Model
from streamsvm.models.prediction_files import TABLE_BYTES, parquet_kind, titles_by_class
from streamsvm.options import InputOptions, flag
from streamsvm.options.calls import ExplainCall
from streamsvm.readers import identify, require_taken
from streamsvm.readers.batch import Batch, no_rows, note_ambiguous
from streamsvm.readers.reader import Reading
from streamsvm.reporting.errors import UsageError
from streamsvm.reporting.events import Advanced
from streamsvm.store.stored_input import StoredInput, stores_in
from streamsvm.system.resources import MB, Resources
from streamsvm.system.threads import blas_threads, ordered_map

SequenceMap = GappedMap | KmerMap

_SHARES_AT_ONCE, _STRETCH_BYTES = 2**16, 16 * MB
_MOST_NAME_BYTES = 4 * MB  # of the copies of names in the lines that are written at once
_KEY = b"streamsvm.shares"  # in the metadata of a Parquet file


class _Piece(NamedTuple):
    names: list[str]  # of the stretch's sequences
    shares: Shares

    def by_sequence(self) -> Iterator[tuple[str | None, Any]]:
        """Yield each sequence's name, or None if it goes on from before, and its shares here."""
        _, rows, positions, _, values = self.shares
        edges = np.searchsorted(rows, np.arange(len(self.names) + 1)).tolist()
        values = values[:, 0] if values.shape[1] == 1 else values
        for name, (start, stop) in zip(self.names, pairwise(edges), strict=True):
            yield None if stop > start and positions[start] else name, values[start:stop]


def collect_shares(call: ExplainCall) -> list[dict[str, Any]]:
    """Return each sequence's name and shares."""
    found: list[tuple[str, list[Any]]] = []
    for piece in _open(call)[1]:
        for name, values in piece.by_sequence():
            if name is not None:
                found.append((name, []))
            found[-1][1].append(values)
    return [{"name": name, "shares": np.concatenate(parts)} for name, parts in found]


def write_shares(call: ExplainCall, output: Path, overwrite: bool) -> int:
    """Write a row for each base, as text or as Parquet, and return the number of bases."""
    from streamsvm.models.table_files import write_parquet, write_text

    require_distinct(output, call.model, call.data)
    model, pieces = _open(call, output, TABLE_BYTES + compressor_bytes(output))
    is_parquet = output.suffix.lower() == ".parquet"
    kind = parquet_kind(SHARES.noun, _KEY) if is_parquet else SHARES
    with exclusive_file(output, kind, overwrite) as file:
        if is_parquet:
            metadata = {_KEY: json.dumps(model.classes.tolist())}
            return write_parquet(_tables(model, pieces, is_coded=False), file, metadata)
        return write_text(_tables(model, pieces), file, cell_delimiter(output))


def print_shares(call: ExplainCall, stream: BinaryIO, as_json: bool) -> None:
    """Write a line for each base, or one JSON object, to an open stream."""
    if as_json:
        _write_json(_open(call)[1], stream)
    else:
        from streamsvm.models.table_files import write_text

        write_text(_tables(*_open(call, None, TABLE_BYTES)), stream, None)
    stream.flush()


def _open(
    call: ExplainCall, output: Path | None = None, held_bytes: int = 0
) -> tuple[Model, Iterator[_Piece]]:
    """Check the call and load its model now. The pieces are computed as they are drawn."""
    if given := [name for name in ("top", "classes", "plot") if getattr(call, name) is not None]:
        raise UsageError(f"{flag(given[0])} is for a model's features. Leave out it or the data.")
    resources = call.resources(output, call.model, getattr(call.data, "path", call.data))
    model = as_model(call.model)
    if not isinstance(feature_map := model.feature_map, SequenceMap):
        raise UsageError(
            "Given data, explain shares out the scores of DNA among its bases, but this model does "
            "not take DNA. Leave out the data to see the model's features."
        )
    return model, _pieces(model, feature_map, call, resources.beside(held_bytes))


def _pieces(
    model: Model, feature_map: SequenceMap, call: ExplainCall, resources: Resources
) -> Iterator[_Piece]:
    options, data = call.part(InputOptions), call.data
    stores = stores_in(data, options)
    source = StoredInput.of(stores, options) if stores else identify(data, options)
    require_taken(options, [source.kind])
    fixed, per_thread = feature_map.scoring_bytes(model.outputs, source.thread_bytes)
    fixed += model.nbytes + source.library_bytes + source.least_bytes + _STRETCH_BYTES
    threads, spare = resources.share(fixed, per_thread + _STRETCH_BYTES, "explain this data")
    reader = source.reader(
        Reading(
            *(threads, spare, "float64", options, False, resources.scratch),
            features=model.features,
            takes_empty=feature_map.sequence_length == MIXED,
        )
    )
    sharer, rows, ambiguous = feature_map.sharer(model), 0, 0

    def measure(batch: Batch) -> tuple[Batch, Measured]:
        feature_map.require_rows(batch.length, reader.name)
        return batch, Measured(batch.rows, sharer, model.intercept)

    def stretches() -> Iterator[tuple[list[str], Measured, range]]:
        nonlocal rows, ambiguous
        for batch, measured in ordered_map(measure, reader.batches(pool), pool, threads):
            names = [name or str(k) for k, name in enumerate(batch.names(), rows + 1)]
            size = min(_SHARES_AT_ONCE // model.outputs, _MOST_NAME_BYTES // max(map(len, names)))
            yield from ((names, measured, it) for it in measured.stretches(max(size, 1)))
            rows, ambiguous = rows + len(names), ambiguous + batch.ambiguous_bases
            call.listener(Advanced("explaining", *reader.position()))

    def share(task: tuple[list[str], Measured, range]) -> _Piece:
        names, measured, stretch = task
        shares = measured.shares(stretch)
        return _Piece(names[shares.sequences.start : shares.sequences.stop], shares)

    with blas_threads(1), ThreadPoolExecutor(threads) as pool:
        yield from ordered_map(share, stretches(), pool, threads)
    if not rows:
        raise no_rows(reader.name)
    note_ambiguous(ambiguous)


def _tables(model: Model, pieces: Iterable[_Piece], is_coded: bool = True) -> Iterator[Any]:
    """Yield a table for each piece. Names that are coded need to be escaped only once."""
    import pyarrow as pa

    titles = titles_by_class("share", model.classes, model.rule.has_lone_score)
    letters = pa.array([*BASES.decode(), "N"])

    def column(codes: Any, distinct: Any) -> Any:
        return pa.DictionaryArray.from_arrays(codes, distinct) if is_coded else distinct.take(codes)

    for names, (_, rows, positions, codes, values) in pieces:
        own = {
            "name": column(rows, pa.array(names, pa.string())),
            "position": positions + 1,
            "base": column(codes, letters),
        }
        yield pa.table(own | dict(zip(titles, np.ascontiguousarray(values.T), strict=True)))


def _write_json(pieces: Iterable[_Piece], file: BinaryIO) -> None:
    before = '{"sequences": ['
    for piece in pieces:
        for name, values in piece.by_sequence():
            start = ", " if name is None else f'{before}{{"name": {json.dumps(name)}, "shares": ['
            file.write(f"{start}{json.dumps(values.tolist())[1:-1]}".encode())
            before = "]}, "
    file.write(b"]}]}\n")
