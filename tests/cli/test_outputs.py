"""What an output may replace, what it may be named, and who may read it."""

import bz2
import errno
import fcntl
import gzip
import lzma
import os
import stat
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

import streamsvm
from streamsvm.files.atomic import workspace
from tests.support.commands import command, process
from tests.support.data import libsvm_text, snapshot, synthetic

X, Y = synthetic(rows=120)


@pytest.fixture(autouse=True)
def model():
    before = os.umask(0o022)
    Path("data.libsvm").write_text(libsvm_text(X, Y))
    streamsvm.convert("data.libsvm", "s.zarr")
    yield streamsvm.train("s.zarr", output="m.npz", tol=0.1).model
    os.umask(before)


@pytest.fixture
def _attributes():
    try:
        os.setxattr("data.libsvm", "user.probe", b"")
    except (AttributeError, OSError):
        pytest.skip("needs a file system with extended attributes")


def run(line):
    return command(*line.split(), "--quiet")


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


WRITERS = {
    "model": "train s.zarr --tol 0.1 -o {}",
    "tuned": "tune s.zarr -C 1 --folds 2 --tol 0.1 -o {}",
    "predictions": "predict m.npz s.zarr -o {} --overwrite",
    "rows": "export s.zarr {} --overwrite",
    "weights": "export s.zarr /dev/null --weight-file {} --overwrite",
    "liblinear": "export m.npz {} --overwrite",
}


def test_no_output_replaces_a_file_of_another_kind(model, tmp_path):
    """The files have no endings, so that only their content can save them."""
    streamsvm.convert("data.libsvm", "store.h5")
    sparse.save_npz("matrix.npz", X)
    np.save("array.npy", Y)
    for name in ("store.h5", "matrix.npz", "array.npy"):
        Path(name).rename(Path(name).stem)
    Path("table").write_text("x,y\n1,a\n2,b\n")
    Path("fasta").write_text(">first 1\nACGT\n")
    Path("archive").write_bytes(gzip.compress(b"1 1:1\n"))
    own = {"model": "model", "tuned": "model", "rows": "rows", "liblinear": "liblinear"}
    for name in set(own.values()):
        assert run(WRITERS[name].format(name)).code == 0
    others = {"store", "matrix", "array", "table", "fasta", "archive"}
    before = snapshot(tmp_path)
    for writer, line in WRITERS.items():
        for victim in {*others, *own.values()} - {own.get(writer)}:
            outcome = run(line.format(victim))
            assert (outcome.code, "so it is kept" in outcome.err) == (2, True), (writer, victim)
    for victim in others:
        with pytest.raises(streamsvm.UsageError, match="so it is kept"):
            model.save(victim)
    assert snapshot(tmp_path) == before


def test_a_model_is_refused_before_training_and_again_if_a_file_comes_meanwhile():
    sparse.save_npz("data.npz", X)
    events = []
    with pytest.raises(streamsvm.UsageError, match="other than a model"):
        streamsvm.train("data.libsvm", output="data.npz", listener=events.append)
    assert not events
    with pytest.raises(streamsvm.UsageError, match="other than a model"):
        streamsvm.train("s.zarr", output="late", listener=lambda _: Path("late").write_text("1"))
    assert Path("late").read_text() == "1"


@pytest.mark.parametrize("size", [0, 200])
def test_an_empty_file_or_a_model_that_is_cut_short_is_replaced(size):
    os.truncate("m.npz", size)
    assert run("train s.zarr --tol 0.1 -o m.npz").code == run("info m.npz").code == 0


@pytest.mark.usefixtures("_attributes")
@pytest.mark.parametrize(
    ("line", "data"),
    [
        ("export s.zarr out", "1 1:1\n-1 2:0.5\n"),
        ("export s.zarr /dev/null --weight-file out", "1\n2.5\n"),
    ],
)
def test_an_export_replaces_its_like_but_not_data_that_only_looks_so(line, data):
    assert run(line).code == run(line).code == 0
    Path("out").write_text(data)
    refused = run(line)
    assert (refused.code, "--overwrite" in refused.err, Path("out").read_text()) == (2, True, data)
    assert run(f"{line} --overwrite").code == 0
    assert len(Path("out").read_text().splitlines()) == len(Y)


@pytest.mark.parametrize(
    ("flags", "name", "kept", "data"),
    [
        ("", "out", "out.previous", "1\n-1\n"),
        ("--scores", "p.csv", "p.previous.csv", "0.5,2\n1,3\n"),
    ],
)
def test_predictions_keep_data_that_only_looks_like_them(flags, name, kept, data):
    line = f"predict m.npz s.zarr {flags} -o {name}"
    assert (run(line).code, run(line).code, Path(kept).exists()) == (0, 0, False)
    Path(name).write_text(data)
    assert f"kept as {kept}" in run(line).err
    assert (run(line).code, Path(kept).read_text()) == (0, data)
    assert len(Path(name).read_text().splitlines()) == len(Y)
    Path(name).write_text("7\n")
    assert (run(f"{line} --overwrite").code, Path(kept).read_text()) == (0, data)


@pytest.mark.parametrize(
    ("line", "second_code"),
    [("predict m.npz s.zarr --scores -o out.csv.gz", 0), ("export s.zarr out.libsvm.xz", 2)],
)
def test_without_extended_attributes_no_text_is_lost_unasked(line, second_code, monkeypatch):
    monkeypatch.delattr(os, "setxattr", raising=False)
    assert [run(it).code for it in (line, line, f"{line} --overwrite")] == [0, second_code, 0]
    assert Path("out.previous.csv.gz").exists() == (second_code == 0)


@pytest.mark.parametrize(
    ("name", "other"),
    [("p.png", b"\x89PNG\r\n\x1a\n a photograph"), ("p.pdf", b"%PDF-1.5"), ("p.svg", b"1 1:1\n")],
)
def test_a_plot_replaces_only_a_plot(name, other):
    assert run(f"plot m.npz -o {name}").code == run(f"plot m.npz -o {name}").code == 0
    Path(name).write_bytes(other)
    assert (run(f"plot m.npz -o {name}").code, Path(name).read_bytes()) == (2, other)


def test_what_else_is_in_a_store_or_in_a_checkpoints_folder_is_kept(tmp_path):
    Path("m.npz").rename("s.zarr/m.npz")
    Path("other").mkdir()
    Path("other/checkpoint.json").write_text('{"epoch": 7}')
    before = snapshot(tmp_path)
    assert "would delete m.npz" in run("convert data.libsvm s.zarr --overwrite").err
    assert "so it is kept" in run("train s.zarr --checkpoint other --restart").err
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "line",
    [
        "export m.npz out.pt",
        "export s.zarr out.onnx",
        "export m.npz out.txt.gz",
        "export s.zarr out.h5",
        "export s.zarr out.csv",
        "export s.zarr out.tar.gz",
        "export s.zarr out --weight-file out.npy",
        "predict m.npz s.zarr -o out.npy.gz",
        "predict m.npz s.zarr -o out.FEATHER",
        "predict m.npz s.zarr -o out.json.gz",
        "train s.zarr -o out.pkl",
        "train s.zarr -o out.npz.gz",
    ],
)
def test_a_name_that_promises_another_format_is_refused(line):
    outcome = run(line)
    assert (outcome.code, "promises" in outcome.err) == (2, True)
    assert not list(Path().glob("*out*"))


def test_a_model_is_not_saved_under_the_name_of_another_format(model):
    with pytest.raises(streamsvm.UsageError, match=r"as \.onnx"):
        model.save("m.onnx")
    assert not Path("m.onnx").exists()


@pytest.mark.parametrize(
    ("ending", "unpack"),
    [
        ("gz", gzip.decompress),
        ("bz2", bz2.decompress),
        ("xz", lzma.decompress),
        ("zst", lambda content: pa.input_stream(pa.py_buffer(content), "zstd").read()),
    ],
)
def test_text_under_the_name_of_an_archive_is_compressed(ending, unpack):
    for end in ("", f".{ending}"):
        assert run(f"export s.zarr rows{end} --weight-file weights{end}").code == 0
        assert run(f"predict m.npz s.zarr --scores -o p.csv{end}").code == 0
    for name in ("rows", "weights", "p.csv"):
        assert unpack(Path(f"{name}.{ending}").read_bytes()) == Path(name).read_bytes()


def test_an_export_drops_weights_only_on_request():
    store = streamsvm.convert((X, Y, np.arange(len(Y))), "weighted.h5")
    with pytest.raises(streamsvm.UsageError, match="--weight-file"):
        streamsvm.export(store, "rows")
    assert (run("export weighted.h5 rows").code, Path("rows").exists()) == (2, False)
    assert run("export weighted.h5 rows --weight-file /dev/null").code == 0


@pytest.mark.parametrize("wanted", [0o600, 0o664])
@pytest.mark.parametrize(
    ("line", "name"),
    [
        *((WRITERS[it], "out") for it in ("model", "predictions", "rows", "liblinear")),
        ("convert data.libsvm {} --overwrite", "out.h5"),
    ],
)
def test_a_replaced_file_keeps_its_mode(line, name, wanted):
    assert (run(line.format(name)).code, mode(name)) == (0, 0o644)
    Path(name).chmod(wanted)
    older = Path(name).stat()
    assert (run(line.format(name)).code, mode(name)) == (0, wanted)
    assert not os.path.samestat(older, Path(name).stat())


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("convert data.libsvm s.zarr --overwrite", "s.zarr"),
        ("train s.zarr -o m.npz --keep-checkpoint --checkpoint-every 0", "m.checkpoint"),
    ],
)
@pytest.mark.parametrize(("of_folders", "of_files"), [(0o700, 0o600), (0o751, 0o640)])
def test_a_replaced_folder_keeps_its_modes(line, name, of_folders, of_files):
    def contents():
        return [Path(name), *Path(name).rglob("*")]

    assert run(line).code == 0
    for path in contents():
        path.chmod(of_folders if path.is_dir() else of_files)
    assert run(line).code == 0
    assert {(it.is_dir(), mode(it)) for it in contents()} == {(True, of_folders), (False, of_files)}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root may give a file to anyone")
def test_a_replaced_file_keeps_its_owner_and_group(model):
    os.chown("m.npz", 1234, 5678)
    model.save("m.npz")
    assert (Path("m.npz").stat().st_uid, Path("m.npz").stat().st_gid) == (1234, 5678)


@pytest.mark.usefixtures("_attributes")
def test_a_replaced_file_keeps_its_access_list(model):
    """The mode alone would let the group read what only user 1234 could."""
    entries = (1, 6, -1), (2, 4, 1234), (4, 0, -1), (16, 4, -1), (32, 0, -1)
    access = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    os.setxattr("m.npz", "system.posix_acl_access", access)
    model.save("m.npz")
    assert os.getxattr("m.npz", "system.posix_acl_access") == access


def test_unfinished_work_is_private():
    Path("scratch").mkdir()
    known, seen = set(Path().iterdir()), {}

    def look(_):
        new = {*Path().iterdir(), *Path("scratch").iterdir()} - known
        seen.update((path, mode(path)) for path in new if path.is_dir())

    options = {"scratch": "scratch", "listener": look}
    streamsvm.convert("data.libsvm", "new.h5", **options)
    streamsvm.export("s.zarr", "rows", **options)
    streamsvm.train("data.libsvm", output="new", checkpoint_every=0, **options)
    assert (len(seen), set(seen.values())) == (5, {0o700})


@pytest.mark.parametrize("has_locks", [True, False])
def test_a_job_on_another_client_of_a_file_server_leaves_a_live_store(has_locks, monkeypatch):
    """An NFS client keeps a lock on a folder to itself, and some servers have no locks at all."""
    real = fcntl.flock

    def flock(file, operation):
        if not has_locks:
            raise OSError(errno.ENOLCK, os.strerror(errno.ENOLCK))
        if not stat.S_ISDIR(os.fstat(file if isinstance(file, int) else file.fileno()).st_mode):
            real(file, operation)

    def train_beside_it(event):
        if hasattr(event, "gap") and not others:
            [store] = Path().glob(".streamsvm.partial-*/store")
            others.append(streamsvm.train("data.libsvm", tol=0.1))
            streamsvm.open_store(store).verify()

    monkeypatch.setattr(fcntl, "flock", flock)
    others = []
    assert streamsvm.train("data.libsvm", output="out", listener=train_beside_it).converged
    assert others[0].converged
    with workspace(Path("out")) as first, workspace(Path("out")):
        assert first.is_dir()
    assert not list(Path().glob(".*.partial-*"))


def test_an_escape_in_a_files_name_is_spelled_out_by_the_library(caplog):
    Path("\x1b[2J").write_text("1 1:1\n-1 2:x\n")
    with pytest.raises(streamsvm.InputError, match=r"\\x1b\[2J, line 2"):
        streamsvm.convert("\x1b[2J", "new.zarr")
    streamsvm.convert("\x1b[2J", "new.zarr", on_error="skip")
    assert "\\x1b[2J, line 2" in caplog.messages[-1]


def test_an_escape_is_spelled_out_in_warnings_with_and_without_a_command():
    prelude = """
import logging, warnings, streamsvm.cli
def command(**_):
    logging.getLogger("streamsvm.store").warning("ours %s", "\\x1b[2J")
    warnings.warn("theirs \\x1b[2J")
streamsvm.cli.app = command
"""
    assert process(prelude=prelude).err == "ours \\x1b[2J\nWarning: theirs \\x1b[2J\n"


def test_a_name_that_is_not_utf8_is_spelled_out():
    outcome = command("predict", "m.npz", "s.zarr", "-o", os.fsdecode(b"\x9b2J"))
    assert (outcome.code, "\\udc9b2J" in outcome.out) == (0, True)


@pytest.mark.parametrize("words", [("info", "m.npz", "\x1bc"), ("info", "\x1bc"), ("-\x1b",)])
def test_an_escape_in_an_argument_is_spelled_out(words):
    outcome = command(*words)
    assert (outcome.code, "\\x1b" in outcome.err, "\x1b" in outcome.err) == (2, True, False)
