"""`predict --keep` copies cells as they were written, beside the prediction of their own row."""

import csv
import json
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import streamsvm
from tests.support.commands import command
from tests.support.dna import fasta, peaks

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.normal(size=(60, 3)).round(3), columns=list("abc"))
FRAME["label"] = np.array(["x", "y", "z"])[FRAME.to_numpy().argmax(axis=1)]
IDS = ["007", "12345678901234567890", "NA", "1.50", "-5", "é", *map("{:04}".format, range(54))]
NEW = FRAME.assign(id=IDS)


@pytest.fixture
def model():
    return streamsvm.train(FRAME, multiclass="softmax", output="m.npz").model


def table(path):
    with Path(path).open(newline="") as file:
        return list(csv.reader(file))


WRITERS = {
    "csv": lambda path: NEW.to_csv(path, index=False),
    "tsv": lambda path: Path(path).write_text(
        "A title\n" + NEW.to_csv(sep="\t", index=False).replace("\n", "\r\n\r\n")
    ),
    "jsonl": lambda path: NEW.to_json(path, orient="records", lines=True),
    "parquet": lambda path: NEW.astype({"id": "category"}).to_parquet(path, row_group_size=7),
    "arrow": NEW.to_feather,
}


@pytest.mark.parametrize("ending", WRITERS)
def test_cells_are_copied_from_every_format(model, ending, monkeypatch):
    monkeypatch.setattr("streamsvm.models.scoring.SCORES_AT_ONCE", 75)
    monkeypatch.setattr("streamsvm.models.prediction._VALUES_PER_CHUNK", 11)
    WRITERS[ending](name := f"new.{ending}")
    outcome = command("predict", "m.npz", name, "--keep", "id,label", "--keep", "b", "-o", "p.csv")
    assert outcome.code == 0
    assert "Warning" not in outcome.err
    rows = zip(IDS, NEW["label"], map(str, NEW["b"]), model.predict(FRAME), strict=True)
    assert table("p.csv") == [["id", "label", "b", "predicted_label"], *map(list, rows)]
    assert command("predict", "m.npz", name, "--keep", "id", "-o", "p.parquet").code == 0
    assert pd.read_parquet("p.parquet")["id"].tolist() == IDS


def test_frames_and_parquet_keep_their_types(model):
    frame = FRAME.assign(id=np.arange(60, dtype="uint64") + np.uint64(2**63))
    for data in frame, pa.table(frame), iter([frame[:9], frame[9:]]):
        found = streamsvm.predict(model, data, keep=["id"], probabilities=True)
        assert found["id"].tolist() == frame["id"].tolist()
        assert found["probabilities"] == pytest.approx(model.predict_proba(FRAME))
    frame.to_parquet("new.parquet")
    command("predict", "m.npz", "new.parquet", "--keep", "id", "-o", "p.parquet")
    assert pd.read_parquet("p.parquet")["id"].equals(frame["id"])


def test_json_numbers_keep_their_spelling(model):
    line = '{"a": 1.50, "b": 1e0, "c": 0, "of": {"id": 123456789012345678901}, "is": [true]}\n'
    Path("new.jsonl").write_text(line)
    found = command("predict", "m.npz", "new.jsonl", "--keep", "a,b,of.id,is", "--json").json
    cells = {"a": "1.50", "b": "1e0", "of.id": "123456789012345678901", "is": "[true]"}
    assert found["predictions"] == [cells | {"label": "x"}]


def test_columns_of_folders_are_kept(model):
    NEW.assign(site=["01"] * 30 + ["02"] * 30, run="a").to_parquet(
        "d", partition_cols=["run", "site"]
    )
    found = streamsvm.predict(model, "d", keep="run,site,id")
    assert found[["run", "site", "id"]][[0, -1]].tolist() == [
        ("a", "01", "007"),
        ("a", "02", "0053"),
    ]


@pytest.mark.parametrize(
    ("flags", "header"),
    [
        ("--scores", "score_x score_y score_z"),
        ("--probabilities", "probability_x probability_y probability_z"),
        ("--top 2", "label_1 label_2"),
        ("--top 2 --scores", "label_1 score_1 label_2 score_2"),
    ],
)
def test_each_form_has_its_header_and_the_usual_cells(model, flags, header):
    NEW.to_csv("new.csv", index=False)
    command("predict", "m.npz", "new.csv", *flags.split(), "-o", "plain.csv")
    command("predict", "m.npz", "new.csv", *flags.split(), "--keep", "id", "-o", "p.csv")
    found, plain = pd.read_csv("p.csv"), pd.read_csv("plain.csv", names=header.split())
    pd.testing.assert_frame_equal(found.drop(columns="id"), plain)


def test_a_kept_id_is_not_taken_for_the_first_of_some_numbered_features():
    Path("train.txt").write_text("1 1:1 2:1\n-1 1:-1 2:-2\n")
    Path("rows.csv").write_text("id,a,b,label\n900,-1,-2,-1\n")
    assert command("train", "train.txt", "-o", "numbered.npz").code == 0
    words = "predict", "numbered.npz", "rows.csv", "--keep", "id", "--index-base", 1
    assert "--drop" in command(*words).err
    assert command(*words, "--drop", "id").out.split()[-2:] == ["900", "-1"]


def test_label_sets_and_numbers():
    X = FRAME[list("abc")]
    sets = [[it for it in "abc" if row[it] > 0] for _, row in X.iterrows()]
    tags = streamsvm.train((X, sets), multilabel=True, output="tags.npz").model
    ridge = streamsvm.train((X, X["a"]), loss="squared-epsilon-insensitive", output="r.npz").model
    X.assign(id=IDS).to_csv("new.csv", index=False)
    command("predict", "tags.npz", "new.csv", "--keep", "id", "-o", "p.csv")
    assert [row[1] for row in table("p.csv")] == ["labels", *map(",".join, tags.predict(X))]
    command("predict", "r.npz", "new.csv", "--keep", "id", "-o", "p.csv")
    assert pd.read_csv("p.csv")["prediction"].to_numpy() == pytest.approx(ridge.predict(X))
    assert streamsvm.predict(tags, "new.csv", keep="id")["labels"].tolist() == [*tags.predict(X)]


def test_cells_stay_text(model):
    cells = ["=1+1", 'a,"b"', "two\nlines", "\x1b[2J", "a\tb", " x ", "", "-1+1"]
    FRAME[:8].assign(**{"@note": cells}).to_csv("new.csv", index=False)
    words = "predict", "m.npz", "new.csv", "--keep", "@note"
    shown = [line.split("\t")[0] for line in command(*words).out.splitlines()]
    assert shown == ["@note", "=1+1", 'a,"b"', r"two\nlines", r"\x1b[2J", r"a\tb", *cells[5:]]
    command(*words, "-o", "p.csv")
    expected = ["'@note", "'=1+1", *cells[1:3], r"\x1b[2J", *cells[4:7], "'-1+1"]
    assert [row[0] for row in table("p.csv")] == expected
    command(*words, "-o", "p.parquet")
    assert pd.read_parquet("p.parquet")["@note"].tolist() == cells
    assert [it["@note"] for it in json.loads(command(*words, "--json").out)["predictions"]] == cells


def test_an_anndata_gives_its_names_and_columns(model):
    obs = NEW[["label"]].astype("category").assign(count=range(60)).set_axis(IDS)
    cells = anndata.AnnData(FRAME[list("abc")].to_numpy(), obs, pd.DataFrame(index=list("abc")))
    cells.write_h5ad("new.h5ad")
    expected = zip(IDS, NEW["label"], map(str, range(60)), model.predict(FRAME), strict=True)
    found = [
        streamsvm.predict(model, it, keep="obs_names,label,count") for it in (cells, "new.h5ad")
    ]
    assert found[0].tolist() == found[1].tolist() == list(expected)


def test_a_shuffled_store_gives_the_names_of_its_fasta_file():
    rows, y = peaks(200)
    model = streamsvm.train((rows, y), gapped="4,3").model
    Path("s.fa").write_text(fasta(rows))
    streamsvm.convert("s.fa", "s.zarr", block_size="4KiB")
    for data in "s.fa", "s.zarr":
        found = streamsvm.predict(model, data, keep="name", scores=True)
        assert found["name"].tolist() == [f"peak{k}" for k in range(200)]
        assert found["scores"] == pytest.approx(model.decision_function(rows))
    with pytest.raises(streamsvm.UsageError, match="Pass --keep name"):
        streamsvm.predict(model, "s.fa", keep="chromosome")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("new.csv --keep ids", "among them 'id'"),
        ("new.csv --keep id -o p.npy", "no place for --keep"),
        ("s.zarr --keep id", "Give predict the file"),
        ("rows.txt --keep id --index-base 1", "rows.txt is neither a table"),
        ("parts --keep id -o p.parquet", "int64 at first and string later"),
    ],
)
def test_what_cannot_be_kept_is_refused(model, words, message):
    NEW.to_csv("new.csv", index=False)
    streamsvm.convert(FRAME, "s.zarr")
    Path("rows.txt").write_text("1 1:1 3:1\n")
    Path("parts").mkdir()
    FRAME.assign(id=7).to_parquet("parts/0.parquet")
    FRAME.assign(id="007").to_parquet("parts/1.parquet")
    outcome = command("predict", "m.npz", *words.split())
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err
