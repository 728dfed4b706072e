"""One chunk of LIBSVM text into rows: the scanner takes most lines, and Python the rest."""

import threading

import numpy as np

from streamsvm.blocks.sparse import SparseRows
from streamsvm.readers import libsvm_scanner as scanner
from streamsvm.readers.batch import MAX_INDEX, Batch, largest_value
from streamsvm.readers.feature_hashing import hashed
from streamsvm.readers.labels import LabelBook, require_lone_label
from streamsvm.readers.libsvm_lines import parse_line
from streamsvm.readers.reader import FAULTS_SHOWN, Reading
from streamsvm.readers.text import Chunk, Fault
from streamsvm.reporting.errors import InputError


class ChunkParser:
    """Runs the scanner over a chunk, and steps in at each line that it passes up."""

    def __init__(self, reading: Reading, book: LabelBook, name: str, chunk_bytes: int) -> None:
        self._reading, self._book, self._name = reading, book, name
        self._chunk_bytes = chunk_bytes
        no_labels = (
            np.zeros(scanner.LABEL_SLOTS, np.uint64),
            np.zeros(scanner.LABEL_SLOTS, np.int32),
        )
        self._rules = scanner.Rules(
            *no_labels, reading.labels, largest_value(reading.dtype), bool(reading.hash_bits)
        )
        self._rules_lock, self._spellings = threading.Lock(), 0
        self._of_thread = threading.local()
        self.has_hashed_index_0 = False

    def parse(self, chunk: memoryview) -> Chunk:
        text, out = np.frombuffer(chunk, np.uint8), self._room(len(chunk))
        cursors = np.zeros(1, scanner.CURSOR)
        cursor = cursors[0]
        cursor["lowest_index"], cursor["highest_index"], cursor["all_short"] = MAX_INDEX, -1, True
        faults, fault_count = list[Fault](), 0
        while (reason := scanner.scan(text, self._rules, cursors, out)) != scanner.FINISHED:
            if reason == scanner.NEW_LABEL and self._learn_label(chunk, cursor):
                continue
            stop = scanner.next_line(text, cursor["position"])
            try:
                self._append_line(bytes(chunk[cursor["position"] : stop]), cursor, out)
            except InputError:
                raise
            except ValueError as error:
                faults = [*faults, Fault(int(cursor["line"]), str(error))][:FAULTS_SHOWN]
                fault_count += 1
                if self._reading.options.on_error == "fail":
                    break
            cursor["position"] = stop
            cursor["line"] += 1
        batch, lines = self._batch(out, cursor), out.lines[: cursor["rows"]].copy()
        return Chunk(batch, lines, int(cursor["line"]), faults, fault_count)

    def _batch(self, out: scanner.Scanned, cursor: np.void) -> Batch:
        count, dtype = cursor["rows"], self._reading.dtype
        indptr, labels = out.indptr[: count + 1].copy(), out.labels[:count].copy()
        indices, values = out.indices[: indptr[-1]], out.values[: indptr[-1]]
        if bits := self._reading.hash_bits:
            if not indices.all():
                self.has_hashed_index_0 = True
            return hashed(SparseRows(indptr, indices.view(np.uint64), values), labels, bits, dtype)
        ends = int(cursor["lowest_index"]), int(cursor["highest_index"])
        batch = Batch(SparseRows(indptr, indices.copy(), values), labels, *ends)
        return batch.narrowed(dtype, known_short=bool(cursor["all_short"]))

    def _room(self, size: int) -> scanner.Scanned:
        """Each thread reuses its arrays, since fresh pages would cost as much as the parsing."""
        if size > self._chunk_bytes:
            return scanner.Scanned.for_text(size, self._rules.is_hashed)
        if not hasattr(self._of_thread, "room"):
            self._of_thread.room = scanner.Scanned.for_text(
                self._chunk_bytes, self._rules.is_hashed
            )
        room: scanner.Scanned = self._of_thread.room
        return room

    def _learn_label(self, chunk: memoryview, cursor: np.void) -> bool:
        """Teach the scanner the spelling that it stopped at, unless that is no plain label."""
        token = str(chunk[cursor["label_start"] : cursor["label_stop"]], "utf-8")
        try:
            code = self._code(require_lone_label(token))
        except InputError:
            raise
        except ValueError:
            return False
        with self._rules_lock:
            if 2 * self._spellings >= scanner.LABEL_SLOTS:  # Python reads any further ones.
                return False
            self._spellings += 1
            scanner.learn(
                self._rules.label_hashes, self._rules.label_codes, cursor["label_hash"], code
            )
        return True

    def _code(self, token: str | None) -> int:
        return self._book.read(token, self._name) if token else self._book.code(None, self._name)

    def _append_line(self, raw: bytes, cursor: np.void, out: scanner.Scanned) -> None:
        line = parse_line(
            raw, self._rules.largest_value, self._reading.labels, self._rules.is_hashed
        )
        if line is None:
            return
        row = cursor["rows"]
        out.labels[row] = self._code(line.label) if self._reading.labels else 0
        out.lines[row] = cursor["line"]
        indices = sorted(index for index, value in line.pairs.items() if value)
        start = int(out.indptr[row])
        out.indptr[row + 1] = stop = start + len(indices)
        out.indices[start:stop] = np.array([index % 2**64 for index in indices], np.uint64)
        out.values[start:stop] = [line.pairs[index] for index in indices]
        if not self._rules.is_hashed:
            cursor["lowest_index"] = min([cursor["lowest_index"], *line.pairs])
            cursor["highest_index"] = max([cursor["highest_index"], *line.pairs])
        cursor["all_short"] = False
        cursor["rows"] += 1
