"""Compressed and encoded text gives the same rows as plain UTF-8, and damage is refused."""

import bz2
import gzip
import lzma
from pathlib import Path

import numpy as np
import pytest

import streamsvm
from streamsvm.readers.cost_matrix import CostMatrix
from streamsvm.readers.streams import zstd
from tests.support.commands import process
from tests.support.data import contents, libsvm_text, synthetic

TEXT = libsvm_text(*synthetic()).encode()
ARCHIVES = pytest.mark.parametrize("archive", [gzip, bz2, lzma, zstd], ids=lambda m: m.__name__)


@ARCHIVES
def test_archives_are_known_by_content_and_may_be_joined(convert_text, archive):
    joined = archive.compress(TEXT[:1001]) + archive.compress(TEXT[1001:])
    assert convert_text(joined).info() == convert_text(TEXT).info()


@ARCHIVES
@pytest.mark.parametrize("missing", [1, 2000])
def test_a_truncated_archive_is_an_error_even_when_skipping(convert_text, archive, missing):
    with pytest.raises(streamsvm.InputError, match=r"data\.libsvm: the archive is truncated"):
        convert_text(archive.compress(TEXT)[:-missing], on_error="skip")


@pytest.mark.parametrize("archive", [gzip, bz2, lzma], ids=lambda m: m.__name__)
@pytest.mark.parametrize("zeros", [4, 2**17])
def test_zeros_may_pad_the_streams(convert_text, archive, zeros):
    padded = b"".join(archive.compress(it) + bytes(zeros) for it in (TEXT[:1001], TEXT[1001:]))
    assert convert_text(padded).info() == convert_text(TEXT).info()


@ARCHIVES
@pytest.mark.parametrize("place", [0, 2, 12])
def test_damage_at_the_start_of_a_later_stream_is_an_error(convert_text, archive, place):
    first, rest = TEXT.split(b"\n", 1)
    later = bytearray(archive.compress(rest))
    later[place] ^= 0x10
    with pytest.raises(streamsvm.InputError, match=r"data\.libsvm"):
        convert_text(archive.compress(first + b"\n") + later, on_error="skip")


def test_a_long_window_is_read_or_named(convert_text):
    def compressed(window_log):
        compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: window_log})
        return compressor.compress(TEXT) + compressor.flush()

    assert convert_text(compressed(27)).info() == convert_text(TEXT).info()
    with pytest.raises(streamsvm.InputError, match="pipe it from `zstd -dc --long=31`"):
        convert_text(compressed(28))


ENCODED = pytest.mark.parametrize(
    ("encoding", "labels"),
    [
        ("shift-jis", ["猫", "犬", "ポ"]),  # The second byte of ポ is a bar.
        ("cp1251", ["кот", "пёс", "кит"]),
        ("cp1252", ["süß", "saß", "söß"]),
    ],
)


@ENCODED
@pytest.mark.parametrize(
    ("top", "form"), [("# rows", "{} 1:2"), ("label|x", "{}|2"), ("label,seq", "{},ACGTAC")]
)
@pytest.mark.parametrize("above", [0, 12_000])
def test_text_is_in_the_encoding_that_is_named(convert_text, encoding, labels, top, form, above):
    labels = ["other"] * above + labels
    text = "\r\n".join([top, *map(form.format, labels)]).encode(encoding)
    assert convert_text(text, encoding=encoding).classes == sorted(set(labels))
    with pytest.raises(streamsvm.InputError, match=f"line {above + 2}: .*--encoding.* cp1252"):
        convert_text(text, on_error="skip")


@ENCODED
def test_files_of_labels_weights_and_costs_are_in_that_encoding_too(encoding, labels):
    np.save("X.npy", np.eye(3))
    np.save("labels.npy", [label.encode(encoding) for label in labels])
    Path("labels").write_text("\n".join(labels), encoding)
    Path("weights").write_text(f"1\n2 # {labels[0]}\n3\n", encoding)
    for name in ("labels", "labels.npy"):
        options = {"label_file": name, "overwrite": True, "shuffle": False}
        with pytest.raises(streamsvm.InputError, match=f"{name}, (line|row) 1: .*--encoding"):
            streamsvm.convert("X.npy", "data.zarr", **options)
        store = streamsvm.convert(
            "X.npy", "data.zarr", weight_file="weights", encoding=encoding, **options
        )
        assert (contents(store)[1], store.block_weights(0).tolist()) == (labels, [1, 2, 3])
    Path("costs").write_text(",".join(labels[:2]) + "\n0,1\n2,0\n", encoding)
    assert CostMatrix("costs", encoding).for_classes(labels[:2]) == ((0, 1), (2, 0))
    with pytest.raises(streamsvm.InputError, match=r"costs, line 1: .*--encoding"):
        CostMatrix("costs")


def test_a_mark_overrules_the_flag_and_either_is_strict(convert_text):
    text = "süß 1:1\nsaß 1:2\n"
    for marked in ("utf-8-sig", "utf-16", "utf-32"):
        assert convert_text(text.encode(marked), encoding="cp1251").classes == ["saß", "süß"]
    assert convert_text(text.encode("utf-16-be"), encoding="utf-16-be").classes == ["saß", "süß"]
    with pytest.raises(streamsvm.InputError, match=r"line 3: .* is not cp1252 text"):
        convert_text(text.encode("cp1252") + b"\x81 1:3\n", encoding="cp1252")
    with pytest.raises(streamsvm.InputError, match=r"line 3: .* is not UTF-16 text"):
        convert_text((text + "\udc00 1:3\n").encode("utf-16", "surrogatepass"))


@pytest.mark.parametrize("name", ["latin-99", "hex", ""])
def test_an_unknown_encoding_is_refused(convert_text, name):
    with pytest.raises(streamsvm.UsageError, match="--encoding must be a text encoding"):
        convert_text(TEXT, encoding=name)


def test_several_files_are_one_input(convert_text):
    first, second = TEXT.split(b"\n", 1)
    Path("a").write_bytes(first)
    Path("b.gz").write_bytes(gzip.compress(second))
    joined = streamsvm.convert(["a", "b.gz"], "joined.zarr")
    assert joined.manifest == convert_text(TEXT).manifest


def test_standard_input(convert_text):
    Path("piped").write_bytes(gzip.compress(TEXT))
    with Path("piped").open("rb") as file:
        outcome = process("convert", "-", "piped.zarr", "--json", stdin=file)
    assert outcome.json["fingerprint"] == convert_text(TEXT).manifest.fingerprint
