"""After a kill or a full disk at any stage of `convert`, a rerun gives an unbroken run's store."""

import gzip
import logging
import os
import re
import shutil
import signal
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse

import streamsvm
from streamsvm.options import Conversion, InputOptions
from streamsvm.options.declaration import option, settings
from streamsvm.readers.libsvm import LibsvmReader
from streamsvm.readers.tables import cells
from streamsvm.readers.tables.csv_reader import CsvReader
from streamsvm.store import journal, pipeline
from streamsvm.store.journal import origin_of
from streamsvm.system.resources import Resources
from tests.support import dna
from tests.support.commands import command, forked, signal_at
from tests.support.data import flip_byte, libsvm_text, snapshot, synthetic
from tests.support.disks import full_at
from tests.support.label_sets import tagged, tagged_text
from tests.support.stores import KINDS

X, Y = synthetic(rows=600)
CONVERT = "convert", "data.libsvm", "--block-size", "24KiB", "--overwrite", "--threads", 2

# This reads small chunks and saves after each, so that a small input has many places to resume.
OFTEN = """
from streamsvm.readers.libsvm import LibsvmReader
from streamsvm.store import journal, pipeline
LibsvmReader.__init__.__defaults__ = (8000,)
pipeline.SAVE_SECONDS, journal.SHARE_OF_TIME = 0, float("inf")
"""


@pytest.fixture(autouse=True)
def _often(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "streamsvm")
    monkeypatch.setattr(pipeline, "SAVE_SECONDS", 0)
    monkeypatch.setattr(journal, "SHARE_OF_TIME", float("inf"))
    for reader in (LibsvmReader, CsvReader):
        monkeypatch.setattr(reader.__init__, "__defaults__", (4000,))
    Path("data.libsvm").write_text(libsvm_text(X, Y))


def names():
    return {path.name for path in Path().iterdir()}


def interrupted(data, name, stage, after, **options):
    """Interrupt a conversion at event number `after` of a stage, and tell whether it got so far."""
    events = count(1)

    def listen(event):
        if event.stage == stage and next(events) == after:
            raise KeyboardInterrupt

    try:
        streamsvm.convert(data, name, listener=listen, **options)
    except KeyboardInterrupt:
        return True
    return False


@KINDS
@pytest.mark.mostly_long(but=["data.zarr-False"])
def test_a_kill_at_any_stage_leaves_a_store_and_resumes(name, compress):
    words = *CONVERT, name, "--resume", "--json", *["--compress"] * compress
    expected, resumed = command(*words).json, set()
    # These calls mark the journal's saves, each block, the packing, the swap and the clean-up.
    marks = "replace", "ftruncate", "rmdir"
    for call in count(1):
        older = streamsvm.convert((X[:9], Y[:9]), name, overwrite=True).manifest
        killed = forked(*words, prelude=OFTEN + signal_at(call, signal.SIGKILL, names=marks))
        store = streamsvm.open_store(name)
        store.check(Resources.resolve(None, 1, None), lambda _: None)
        assert store.manifest == older or store.info().items() <= expected.items()
        rerun = command(*words)
        assert (rerun.json, names()) == (expected, {"data.libsvm", name})
        resumed |= set(re.findall("afresh|more to read|blocks written|already finished", rerun.err))
        if "already finished" in resumed:
            break
        assert killed.code == -signal.SIGKILL
    assert len(resumed) == 4


@KINDS
@pytest.mark.mostly_long(but=["data.h5-True"])
def test_a_full_disk_at_any_stage_is_exit_2_and_loses_nothing(name, compress, tmp_path):
    line = *CONVERT, name, "--json", *["--compress"] * compress
    with full_at(None) as writes:
        expected = command(*line).json
    for k, call in enumerate(np.linspace(1, writes.count, 14).astype(int)):
        resume = (k + compress) % 2
        words = *line, *["--resume"] * resume
        older = streamsvm.convert((X[:9], Y[:9]), name, overwrite=True).manifest
        before = snapshot(tmp_path)
        with full_at(call) as failing:
            outcome = command(*words)
        if failing.count >= call:
            assert (outcome.code, "Free some space" in outcome.err) == (2, True)
            if streamsvm.open_store(name).manifest == older:
                assert resume or snapshot(tmp_path) == before
        assert (command(*words).json, names()) == (expected, {"data.libsvm", name})


@pytest.mark.parametrize("name", ["data.zarr", "data.h5"])
def test_a_write_that_the_system_refuses_is_exit_2(name, tmp_path):
    streamsvm.convert((X[:9], Y[:9]), name)
    before = snapshot(tmp_path)
    for size in (100, 3000, 30_000)[: 3 if name.endswith(".h5") else 2]:
        limit = f"import resource; resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, {size}))"
        assert forked(*CONVERT, name, prelude=limit).code == 2
        assert snapshot(tmp_path) == before


def as_files(kind):
    """Write some inputs of a kind, and return them with the options that they need."""
    frame = pd.DataFrame(X.toarray()).add_prefix("x").assign(y=np.where(Y > 0, "yes", "no"))
    match kind:
        case "libsvm":
            Path("b.gz").write_bytes(gzip.compress(libsvm_text(X * 0.1, Y).encode()))
            np.savetxt("weights", np.arange(1200))
            return ["data.libsvm", "b.gz"], {"weight_file": "weights"}
        case "skipping":
            Path("a").write_text("\ufeff" + libsvm_text(X, Y).replace("\n-1 1:", "\nx 1:"))
            return "a", {"on_error": "skip", "hash_bits": 5, "shuffle": False}
        case "csv":
            Path("a.csv").write_text("A title\n" + frame.to_csv(index=False))
            frame[frame.columns[::-1]].to_csv("b.csv", encoding="utf-16", sep="\t")
            return ["a.csv", "b.csv"], {}
        case "parquet":
            frame.to_parquet("a.parquet", row_group_size=400)
            return ["a.parquet"] * 2, {}
        case "arrow":
            vectors = list(X.toarray().astype(np.float16))
            frame = pd.DataFrame({"v": vectors, "y": tagged(600)[1]})
            Path("shards").mkdir()
            for name in ("a", "b"):
                frame.to_feather(f"shards/{name}", chunksize=250)
            return "shards", {"multilabel": True}
        case "multilabel":
            Path("a").write_text("600 99 201\n" + tagged_text(*tagged(600)))
            return ["a"] * 2, {"multilabel": True}
        case "indicator":
            np.savez("a.npz", X=X.toarray(), y=X.toarray() > 0)
            return ["a.npz"] * 3, {"multilabel": True}
        case "npz":
            sparse.save_npz("a.npz", X.tocsc())
            np.save("y.npy", np.tile(Y, 3))
            return ["a.npz"] * 3, {"label_file": "y.npy"}
        case "h5ad":
            AnnData(X, frame[["y"]].rename(index=str)).write_h5ad("a.h5ad")
            return ["a.h5ad"] * 3, {}
        case "dna":
            sequences, y = dna.sequences(rows=6000)
            Path("a.fa").write_text("".join(f">{k}\n{it}\n" for k, it in enumerate(sequences)))
            np.savetxt("a.labels", y, "%d")
            return ["a.fa"] * 2, {}
    np.savetxt("labels", np.arange(1200) % 3)
    return [streamsvm.convert((X.toarray()[:, :9] + 9, Y), "a.h5")] * 2, {"label_file": "labels"}


@pytest.mark.parametrize(
    "kind",
    [
        *("libsvm", "skipping", "csv", "parquet", "npz", "h5ad", "dna", "store"),
        *("arrow", "multilabel", "indicator"),
    ],
)
@pytest.mark.mostly_long(but_every=3)
def test_every_reader_goes_on_where_it_was_interrupted(kind, caplog, monkeypatch):
    monkeypatch.setattr(cells, "CELLS_PER_PART", 1)
    (data, options), common = as_files(kind), {"block_size": "24KiB", "threads": 2}
    whole = streamsvm.convert(data, "whole.zarr", **options, **common)
    for stage in ("reading", "writing"):
        stops = 0
        while interrupted(
            data,
            f"{stage}.zarr",
            stage,
            2 + stops * (stage == "writing") * 3,
            resume=True,
            **options,
            **common,
        ):
            stops += 1
        assert streamsvm.open_store(f"{stage}.zarr").manifest == whole.manifest
        assert caplog.text.count("Resuming the conversion") == stops > 0
        caplog.clear()


@pytest.mark.parametrize("stage", ["reading", "writing"])
@pytest.mark.parametrize("change", ["input", "setting", "scratch", "journal", "content", "loss"])
def test_what_has_changed_or_is_damaged_is_converted_afresh(stage, change, caplog):
    options = {"block_size": "8KiB", "resume": True}
    assert interrupted("data.libsvm", "data.zarr", stage, 3, **options)
    kept = sorted(
        it for it in Path().glob(".data.zarr.*/**/*") if it.is_file() and it.stat().st_size
    )
    victim = kept[-1] if stage == "reading" else next(it for it in kept if it.name == "0")
    if change == "input":
        status = Path("data.libsvm").stat()
        Path("data.libsvm").write_text(libsvm_text(X, Y).replace("0.0625", "0.0626"))
        os.utime("data.libsvm", ns=(status.st_atime_ns, status.st_mtime_ns))
    elif change == "journal":
        flip_byte(Path(".data.zarr.partial/journal.json"), 200)
    elif change in ("content", "loss"):
        flip_byte(victim) if change == "content" else victim.unlink()
    options |= {"setting": {"seed": 1}, "scratch": {"scratch": ".."}}.get(change, {})
    caplog.clear()
    found = streamsvm.convert("data.libsvm", "data.zarr", **options).manifest
    assert ("starts afresh" in caplog.text, names()) == (True, {"data.libsvm", "data.zarr"})
    assert found == streamsvm.convert("data.libsvm", "whole.zarr", **options).manifest


@pytest.mark.parametrize("name", ["data.zarr", "data.h5"])
def test_a_finished_conversion_is_kept_only_while_it_is_that_of_its_source(name):
    words = "convert", "data.libsvm", name, "--resume"
    assert "starts afresh" in command(*words).err
    assert "already finished" in command(*words).err
    assert "Pass --overwrite" in command(*words, "--seed", 1).err
    Path("data.libsvm").write_text("1 1:1\n")
    assert "Pass --overwrite" in command(*words).err
    assert command(*words, "--overwrite", "--json").json["rows"] == 1


def test_a_new_option_changes_the_origin_only_if_it_is_given():
    @settings
    class Later(InputOptions):
        novel: int = option(0, "An option of a later release.")

    today, unused, used = (
        origin_of([Path("data.libsvm")], Conversion(input=options), False)
        for options in (
            InputOptions(header=False),
            Later(header=False),
            Later(header=False, novel=1),
        )
    )
    assert today == unused != used
    assert today != origin_of([Path("data.libsvm")], Conversion(), False)


def test_a_folder_that_was_moved_keeps_no_litter():
    Path("here").mkdir()
    assert interrupted("data.libsvm", "here/data.zarr", "reading", 3)
    Path("here").rename("there")
    streamsvm.convert("data.libsvm", "there/data.zarr", resume=True)
    assert list(Path("there").iterdir()) == [Path("there/data.zarr")]


def test_sigterm_says_how_to_go_on():
    outcome = forked(
        *CONVERT, "data.zarr", prelude=OFTEN + signal_at(3, signal.SIGTERM, names=["replace"])
    )
    assert (outcome.code, outcome.err) == (143, "Terminated; --resume continues the conversion.\n")
    assert "Discarding an unfinished conversion" in command(*CONVERT, "data.zarr").err
    assert names() == {"data.libsvm", "data.zarr"}


def test_a_file_system_that_cannot_swap_names_still_overwrites(monkeypatch):
    monkeypatch.setattr("streamsvm.files.atomic._exchange", lambda *_: False)
    streamsvm.convert((X[:9], Y[:9]), "data.zarr")
    assert command(*CONVERT, "data.zarr", "--json").json["rows"] == len(Y)
    assert names() == {"data.libsvm", "data.zarr"}


def test_too_small_a_disk_is_refused_at_the_start(monkeypatch):
    Path("data.libsvm").write_text(libsvm_text(X, Y) * 20)
    size, real, events = (
        streamsvm.convert("data.libsvm", "whole.zarr").bytes,
        shutil.disk_usage("."),
        [],
    )
    monkeypatch.setattr(shutil, "disk_usage", lambda _: real._replace(free=size // 2))
    with pytest.raises(OSError, match=r"are needed for data\.zarr and its scratch files"):
        streamsvm.convert("data.libsvm", "data.zarr", listener=events.append)
    assert len(events) == 1
    refused = command("convert", "whole.zarr", "data.h5")
    assert (refused.code, "--no-disk-check" in refused.err) == (2, True)
    assert names() == {"data.libsvm", "whole.zarr"}
    assert command("convert", "data.libsvm", "data.zarr", "--no-disk-check").code == 0

    monkeypatch.setattr(shutil, "disk_usage", lambda _: real._replace(free=int(1.3 * size)))
    assert command("convert", "data.libsvm", "fits.zarr").code == 0
    assert command("convert", "data.libsvm", "packed.h5").code == 2

    Path("first.gz").write_bytes(gzip.compress(b"1 1:1\n" * 600))
    assert command("convert", "first.gz", "data.libsvm", "mixed.zarr").code == 0
