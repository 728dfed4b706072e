"""The example, with a tiny model in place of the one that it would download."""

import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import helper, numpy_helper
from tokenizers import Tokenizer, models, pre_tokenizers

import streamsvm

EMBED = Path(__file__).parents[2] / "examples/sentences/embed.py"
WORDS = ["[PAD]", "good", "bad", "film", "plot"]
VECTORS = np.random.default_rng(0).normal(size=(len(WORDS), 6)).astype(np.float32)


def write_model(folder):
    """Its token vectors are rows of a table."""
    (folder / "onnx").mkdir(parents=True)
    tokenizer = Tokenizer(models.WordLevel({word: k for k, word in enumerate(WORDS)}, "[PAD]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    graph = helper.make_graph(
        [helper.make_node("Gather", ["table", "input_ids"], ["vectors"])],
        "tiny",
        [helper.make_tensor_value_info("input_ids", onnx.TensorProto.INT64, [None, None])],
        [helper.make_tensor_value_info("vectors", onnx.TensorProto.FLOAT, [None, None, 6])],
        [numpy_helper.from_array(VECTORS, "table")],
    )
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 13)])
    onnx.save(model, folder / "onnx/model.onnx")


def test_the_shards_hold_each_texts_mean_vector_and_train_a_probe(monkeypatch):
    write_model(Path("tiny"))
    rng = np.random.default_rng(0)
    tokens = [[1 + k % 2, *rng.integers(3, 5, rng.integers(4))] for k in range(50)]
    texts = [" ".join(WORDS[k] for k in row) for row in tokens]
    labels = [WORDS[row[0]] for row in tokens]
    pd.DataFrame({"text": texts, "label": labels}).to_csv("texts.csv.gz")
    words = "embed.py texts.csv.gz shards --model tiny --shard-rows 20"
    monkeypatch.setattr(sys, "argv", words.split())
    runpy.run_path(str(EMBED), run_name="__main__")

    sums = np.array([VECTORS[row].sum(axis=0) for row in tokens])
    expected = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    assert len(list(Path("shards").iterdir())) == 3
    assert np.stack(pd.read_parquet("shards").embedding) == pytest.approx(expected, abs=1e-3)
    probe = streamsvm.train("shards", C=100).model
    assert streamsvm.predict(probe, "shards").tolist() == labels
    with pytest.raises(SystemExit):  # Old shards would mix with new ones.
        runpy.run_path(str(EMBED), run_name="__main__")
