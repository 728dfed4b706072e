"""A synthetic table with categories, codes, text and missing numbers."""

import numpy as np
import pandas as pd

WORDS = ["Good", "bad", "film", "not", "naïve", "ΚΑΛΌ", "плохо", "x", "it's", "42", "a_b"]
FLAGS = {"categorical": "site", "text": "note", "missing": "mean"}


def table(rows, seed, towns=("Oslo", "Rome", "=1+1", "NA", "")):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"town": rng.choice(towns, rows), "age": rng.normal(3, 1, rows).round(2)})
    frame["note"] = [", ".join(rng.choice(WORDS, rng.integers(6))) for _ in range(rows)]
    frame["site"], frame["height"] = rng.integers(101, 105, rows), rng.normal(size=rows).round(2)
    scores = frame.age - 3 + frame.site % 2 - frame.note.str.count("bad") + (frame.town == "Oslo")
    frame["label"] = (scores > rng.logistic(size=rows)).astype(int)
    return frame.assign(age=frame.age.where(rng.random(rows) > 0.2))
