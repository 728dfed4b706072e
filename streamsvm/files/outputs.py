"""Each kind of output file may have only certain names, and may replace only certain files.

A model, a plot or a report is recognised by its content. Text cannot be: an export looks like any
data file, and predictions look like a file of true labels. So text is marked when it is written,
with an extended attribute that is valid only until the file changes.
"""

import os
import re
import sys
import zipfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import BinaryIO

from streamsvm.reporting.errors import UsageError
from streamsvm.system.resources import MB

_MARK = "user.streamsvm.output"
_SAMPLE_BYTES = 2**16

# Each compressed format has its module, and a level that is quick and fits in _COMPRESSOR_BYTES.
_ARCHIVES = {
    ".gz": ("gzip", {"compresslevel": 6}),
    ".bz2": ("bz2", {}),
    ".xz": ("lzma", {"preset": 1}),
    ".zst": ("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd", {}),
}
_COMPRESSOR_BYTES = 10 * MB

# These endings promise a format. Any other, such as .out or .model, suits every kind.
_FORMATS = re.compile(
    r"\.(txt|csv|tsv|libsvm|svmlight|arff|fa|fasta|fastq|mtx|jsonl?|ndjson|ya?ml|xml|html?"
    r"|np[yz]|parquet|pq|feather|arrow|orc|avro|xlsx?|ods|mat|rds|h5|hdf5?|h5ad|nc|zarr|sqlite|db"
    r"|onnx|safetensors|pth?|pkl|pickle|joblib|skops|pmml|keras|pb|png|svg|pdf|jpe?g"
    r"|gz|bz2|xz|zst|zstd|zip|tar|tgz|7z|rar|lz4|lzma|br|z)"
)


@dataclass(frozen=True)
class Kind:
    """A kind of output says how its files are named, and how they are recognised."""

    noun: str
    endings: tuple[str, ...]  # of the formats in which it is written
    resembles: Callable[[Path], bool]  # whether a file's content could be of this kind
    is_text: bool = False  # Text may be compressed, and its content does not prove its kind.
    keeps_previous: bool = False  # whether similar, unmarked text is moved aside, and not refused


def _is_model(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return {"coef.npy", "intercept.npy", "meta.npy"} <= set(archive.namelist())
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        # A model that is cut short still starts with its first array.
        return re.match(rb"(?s)PK\x03\x04.{26}(classes|coef)\.npy", _sample(path)) is not None


def _is_liblinear_model(path: Path) -> bool:
    return re.match(rb"(\xef\xbb\xbf)?\s*solver_type", _sample(path)) is not None


def _is_plot(path: Path) -> bool:
    """Look for Matplotlib's name, which a PDF has at its end and other formats at their start."""
    start, end = _sample(path), _sample(path, max(path.stat().st_size - _SAMPLE_BYTES, 0))
    return start.startswith((b"\x89PNG", b"%PDF", b"<?xml")) and b"Matplotlib" in start + end


def _is_report(path: Path) -> bool:
    return b'<meta name="generator" content="streamsvm ' in _sample(path)


def _has_lines(pattern: bytes) -> Callable[[Path], bool]:
    """Return a test of whether all the first lines of a file match a pattern."""

    def resembles(path: Path) -> bool:
        text = b"\0"
        with path.open("rb") as file, suppress(Exception):  # Each codec has its own errors.
            archive = _ARCHIVES.get(path.suffix.lower())
            text = (import_module(archive[0]).open(file) if archive else file).read(_SAMPLE_BYTES)
        if len(text) == _SAMPLE_BYTES:  # The sample may end within a line or a word.
            text = text[: text.rfind(b"\n" if b"\n" in text else b" ")]
        is_text = b"\0" not in text and not _is_liblinear_model(path)
        return is_text and all(re.fullmatch(pattern, line) for line in text.splitlines())

    return resembles


def _sample(path: Path, start: int = 0) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(_SAMPLE_BYTES)


_NUMBERS = rb"[-+.\deinfa]++([ ,\t][-+.\deinfa]++)*+"
# This matches any label, but no row of LIBSVM text or of a table.
_LABEL = rb'".*"|(?!.*(^| )\d+:[^\s:]+( |$))[^,;\t>]*'
_ROWS = _has_lines(rb"[^\s,;]++( \d+:\S+)*+|([^\t]+\t)?[ACGTN]+")

MODEL = Kind("a model", (".npz", ".zip"), _is_model)
LIBLINEAR_MODEL = Kind("a model in LIBLINEAR's format", (".txt",), _is_liblinear_model)
PLOT = Kind("a plot", (".png", ".svg", ".pdf"), _is_plot)
REPORT = Kind("a report", (".html", ".htm"), _is_report)
LIBSVM_TEXT = Kind("exported rows", (".txt", ".libsvm", ".svmlight"), _ROWS, is_text=True)
SEQUENCES = Kind("exported rows", (".txt", ".tsv"), _ROWS, is_text=True)
LMER_TABLE = Kind("L-mers", (".tsv", ".txt"), _has_lines(rb"[ACGT]++\t" + _NUMBERS), is_text=True)
WEIGHTS = Kind("weights", (".txt", ".csv", ".tsv"), _has_lines(_NUMBERS), is_text=True)
SHARES = Kind(
    "shares of scores",
    (".txt", ".csv", ".tsv"),
    _has_lines(rb"name[,\t]position[,\t]base[,\t].*|.*[,\t]\d++[,\t][ACGTN][,\t]" + _NUMBERS),
    is_text=True,
)
PREDICTIONS = Kind(
    "predictions",
    (".txt", ".csv", ".tsv"),
    _has_lines(_NUMBERS + b"|" + _LABEL),
    is_text=True,
    keeps_previous=True,
)


def require_suitable(target: Path, kind: Kind, overwrite: bool = False) -> None:
    """Refuse a name that promises another format, or a file that this kind may not replace.

    `overwrite` allows replacing text that looks like this kind, but has no mark.
    """
    ending = _format_ending(target) if kind.is_text else target.suffix.lower()
    if target.is_dir():
        raise UsageError(f"Cannot write {target}: it is a folder.")
    if _FORMATS.fullmatch(ending) and ending not in kind.endings:
        archives = f", which {' or '.join(_ARCHIVES)} may follow" * kind.is_text
        raise UsageError(
            f"Cannot write {kind.noun} as {ending}, which the name {target} promises. "
            f"End it in {' or '.join(kind.endings)}{archives}."
        )
    if not target.is_file() or not target.stat().st_size or _is_marked(target, kind):
        return
    if not kind.resembles(target):
        raise UsageError(
            f"{target} holds something other than {kind.noun}, so it is kept. "
            "Name another file, or remove it first."
        )
    if kind.keeps_previous and not overwrite:
        require_suitable(previous_path(target), kind, overwrite=True)
    elif kind.is_text and not overwrite:
        raise UsageError(
            f"{target} may hold data, since nothing shows that streamsvm wrote it as {kind.noun}. "
            "Name another file, or pass --overwrite to replace it."
        )


def previous_path(target: Path) -> Path:
    """Return the path at which replaced text is kept. For p.csv.gz, it is p.previous.csv.gz."""
    archive = target.suffix * _is_archive(target)
    plain = Path(target.name.removesuffix(archive))
    return target.with_name(f"{plain.stem}.previous{plain.suffix}{archive}")


def is_worth_keeping(target: Path, kind: Kind) -> bool:
    """Tell whether a file might be the user's data, though `require_suitable` has accepted it."""
    is_text = kind.keeps_previous and target.is_file() and target.stat().st_size > 0
    return is_text and not _is_marked(target, kind)


def mark(path: Path, kind: Kind) -> None:
    """Mark a file as an output of this kind.

    Where there are no extended attributes, the file stays unmarked and is treated as possible data.
    """
    with suppress(AttributeError, OSError):
        os.setxattr(path, _MARK, _stamp(path, kind))


def _is_marked(path: Path, kind: Kind) -> bool:
    with suppress(AttributeError, OSError):
        return os.getxattr(path, _MARK) == _stamp(path, kind)
    return False


def _stamp(path: Path, kind: Kind) -> bytes:
    status = path.stat()
    return f"{kind.noun}, {status.st_size} bytes at {status.st_mtime_ns}".encode()


def compressor_bytes(*names: Path | None) -> int:
    """Return the memory that compression takes, when text is written under these names."""
    return _COMPRESSOR_BYTES * sum(_is_archive(name) for name in names if name)


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() in _ARCHIVES


def _format_ending(path: Path) -> str:
    """Return the ending that tells the format of text, such as .csv for p.csv and p.csv.gz."""
    return (path.with_suffix("") if _is_archive(path) else path).suffix.lower()


def cell_delimiter(path: Path | None) -> str | None:
    """Return the delimiter of cells if spreadsheets open files of this name, or else None."""
    return {".csv": ",", ".tsv": "\t"}.get(_format_ending(path)) if path else None


def compressing(file: BinaryIO, name: Path) -> AbstractContextManager[BinaryIO]:
    """Wrap a file in the compressor that its name calls for, if there is one."""
    if not _is_archive(name):
        return nullcontext(file)
    module, level = _ARCHIVES[name.suffix.lower()]
    stream: BinaryIO = import_module(module).open(file, "wb", **level)
    return stream
