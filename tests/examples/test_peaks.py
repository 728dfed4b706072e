"""The example of peaks finds the motif that it plants."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np

import streamsvm

SIMULATE = Path(__file__).parents[2] / "examples/peaks/simulate.py"


def test_the_model_finds_the_motif_and_the_variant_that_breaks_it(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["simulate.py", ".", "--rows", "400"])
    runpy.run_path(str(SIMULATE), run_name="__main__")
    train, test = ([f"{part}.pos.fa", f"{part}.neg.fa"] for part in ("train", "test"))
    model = streamsvm.train(train, file_labels="1,-1", gapped="8,6").model
    assert streamsvm.evaluate(model, test, file_labels="1,-1").auroc > 0.8
    (best,) = model.feature_map.feature_names([np.argmax(model.coef[0])])
    motifs = "TGACTCAGC", "TGAGTCAGC", "GCTGAGTCA", "GCTGACTCA"
    assert any(re.search(best.strip("."), motif) for motif in motifs)
    reference, inside, outside = streamsvm.predict(model, "variants.fa", scores=True)
    assert reference - inside > 2 * abs(reference - outside)
