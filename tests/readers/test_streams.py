import bz2
import gzip
import lzma
from pathlib import Path

import pytest

import streamsvm
from streamsvm.readers.streams import zstd
from tests.support.commands import process
from tests.support.data import libsvm_text, synthetic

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
