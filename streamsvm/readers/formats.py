"""An input's format is recognised by its content."""

import re
from pathlib import Path

from streamsvm.options import InputFormat, InputOptions
from streamsvm.readers.dna.dialect import is_other_fasta, looks_like_dna
from streamsvm.readers.streams import HEAD_BYTES, TextSource, without_comment
from streamsvm.readers.tables.cell_parser import DELIMITERS
from streamsvm.reporting.errors import InputError
from streamsvm.system.paths import without_archive_ending

ARROW_FILE, _ARROW_STREAM = b"ARROW1", b"\xff\xff\xff\xff"
_MAGIC: dict[bytes, InputFormat] = {
    b"PAR1": "parquet",
    ARROW_FILE: "arrow",
    _ARROW_STREAM: "arrow",
    b"\x93NUMPY": "npz",
    b"\x89HDF": "h5ad",
}
_LINES = 200
_TABLE_FLAGS = {"weight", "drop", "categorical", "text", "missing", "header", "decimal"}
# `_LIBSVM` matches a whole line of LIBSVM text. `_FAULTY_LIBSVM` also allows either several labels
# or decimal commas.
_ROW = r"\s*(%s++\s+(?=\S))?(qid:\s*\d+\s*)?(\d+:\s*[^\s:,;|]*+%s\s*)*+"
_LIBSVM = re.compile(_ROW % (r"[^\s:,;]", ""))
_FAULTY_LIBSVM = re.compile(_ROW % (r"[^\s:]", "") + "|" + _ROW % (r"[^\s:,]", r"(,\d+)?"))


def format_of(source: TextSource, options: InputOptions, expects_table: bool) -> InputFormat:
    """Return the format of a file. In doubt, a flag for tables or a table's model settles it."""
    if source.size is not None and (found := _binary_format(source.path)):
        return found
    head = source.head()
    # JSON has no comments, but its reader is the one to say so.
    if re.match(rb'(\s*+(//|#|```).*+)*+\s*\{\s*"[^\n]*?"\s*:', head):
        return "jsonl"
    if re.match(rb'\s*\[\s*\{\s*"', head):
        raise InputError(
            f"{source.name} is one JSON array, which cannot be read a row at a time. Write an "
            "object on each line instead, as `jq -c '.[]'` does."
        )
    if options.multilabel:  # LIBSVM text that starts with `3, 17` is to be told what is wrong.
        head = re.sub(rb"(?m)^(?:[^\s:,]++, )++", lambda found: found[0].replace(b" ", b"_"), head)
    is_named = without_archive_ending(source.path).suffix.lower() in (".csv", ".tsv")
    expects_table |= not _TABLE_FLAGS.isdisjoint(options.given)
    is_table = _looks_like_table(head, is_named and not options.multilabel, expects_table)
    if is_table and (expects_table or options.hash_bits):
        return "csv"
    if looks_like_dna(head, options.label):
        return "dna"
    if is_other_fasta(head):
        raise InputError(
            f"{source.name} is FASTA, but its letters are not overwhelmingly A, C, G, T and N. "
            "If it is DNA, pass --format dna."
        )
    return "csv" if is_table else "libsvm"


def _binary_format(path: Path) -> InputFormat | None:
    with path.open("rb") as file:
        start = file.read(1024)
    if b"\0" not in start and start.isascii():  # Text may start with PAR1 too, as a label.
        return None
    if start.startswith(b"PK\x03\x04"):  # A workbook is a zip archive too.
        return "npz" if b".npy" in start else None
    return next((found for magic, found in _MAGIC.items() if start.startswith(magic)), None)


def _looks_like_table(head: bytes, is_named: bool, is_expected: bool) -> bool:
    """Tell whether most lines have several cells and are not LIBSVM rows."""
    text = head.decode(errors="replace").replace("\ufeff", "").replace("\x1a", "")
    if len(head) == HEAD_BYTES:  # The last token may be cut.
        text = text[:-100] + re.sub(r"\s\S*\Z", "", text[-100:])
    bare = map(_bare, re.split("[\r\n]+", text, maxsplit=_LINES)[:_LINES])
    lines = [line for line in bare if line.strip(f" {DELIMITERS}")]
    if any(line.startswith(">") for line in lines[:1]):
        return False
    others = [
        line for line in lines if not (_LIBSVM if is_named else _FAULTY_LIBSVM).fullmatch(line)
    ]
    if is_expected and len(others) == len(lines) and not any(":" in line for line in lines):
        return True
    has_cells = re.compile(rf"\S.*[{DELIMITERS}].*\S|[,;]")
    return 2 * sum(has_cells.search(line[:1000]) is not None for line in others) > len(lines)


def _bare(line: str) -> str:
    """Return a line without its comment, which may follow a pair with no blank between."""
    return re.sub(r"(:[^\s#]*)#.*", r"\1", without_comment(line))
