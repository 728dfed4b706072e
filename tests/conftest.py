from pathlib import Path

import pytest

import streamsvm

pytest.register_assert_rewrite("tests.support")


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def convert_text():
    """Converts the given text, as the file data.libsvm, into data.zarr."""

    def convert(text, **options):
        Path("data.libsvm").write_bytes(text if isinstance(text, bytes) else text.encode())
        return streamsvm.convert("data.libsvm", "data.zarr", overwrite=True, **options)

    return convert
