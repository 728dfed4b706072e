"""Every kind of feature map keeps the same contract."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse

import streamsvm
from streamsvm import features
from streamsvm.engine.view import ViewSpec, open_view
from streamsvm.features.feature_map import Request
from streamsvm.options import Kmers, Objective
from streamsvm.system.resources import Resources
from tests.support import dna
from tests.support.data import synthetic

OPTIONS = {
    "columns": {},
    "scaled": {"scale": "max-abs"},
    "standardized": {"scale": "standard"},
    "normalized": {"normalize": "l2", "scale": "standard"},
    "weighted": {"scale": "standard"},
    "kmers": dna.SMALL,
    "gapped": {"gapped": (4, 3)},
    "exact": {"kernel": "rbf", "scale": "max-abs"},
    "reduced": {"kernel": "poly", "centers": 12, "scale": "standard", "normalize": "l2"},
}
OF_DNA = "kmers", "gapped"


def store_for(kind):
    data = dna.sequences() if kind in OF_DNA else synthetic("dense", rows=200)
    if kind == "weighted":
        X = sparse.csr_array(data[0]).toarray()
        X[::7, 0] = np.nan
        return streamsvm.convert((X, data[1]), "weighted.zarr", shuffle=False, missing="mean")
    return streamsvm.convert(data, f"{kind}.zarr", shuffle=False)


def fitted(kind, store):
    objective, kmers = ({}, OPTIONS[kind]) if kind in OF_DNA else (OPTIONS[kind], {})
    resources = Resources.resolve(None, 1, None)
    return features.fit(Request(store, "data", Objective(**objective), Kmers(**kmers), resources))


def test_the_kinds_here_are_all_that_there_are():
    maps = [fitted(kind, store_for(kind)) for kind in OPTIONS]
    assert {type(it) for own in maps for it in (own, own.model_map)} >= set(features.KINDS)


@pytest.mark.parametrize("kind", OPTIONS)
def test_a_saved_model_restores_its_map_and_scores_the_same(kind):
    store = store_for(kind)
    model = streamsvm.train(store, output="m.npz", **OPTIONS[kind]).model
    restored = streamsvm.load_model("m.npz")
    assert type(restored.feature_map) is type(model.feature_map)
    scores = [streamsvm.predict(it, store, scores=True) for it in (model, restored)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-12)
    assert scores[0].std() > 0


@pytest.mark.parametrize("kind", [kind for kind in OPTIONS if kind != "exact"])
def test_weights_on_a_map_score_as_their_coefficients_do_on_its_model_map(kind):
    """A worker gets its map by pickle. The exact expansion's view has no products of its own."""
    store = store_for(kind)
    feature_map = pickle.loads(pickle.dumps(fitted(kind, store)))
    w = np.random.default_rng(0).normal(size=feature_map.dimension)

    def scores(of_map, weights, intercept):
        with open_view(store, ViewSpec(of_map), Path()) as view:
            prepared = view.operator.prepare(np.append(weights, intercept))
            return view.operator.dot(view.source.block_rows(0), prepared)

    coef = feature_map.coef(w[None].copy())
    expected = scores(feature_map.model_map, coef[0], feature_map.intercept(coef, np.array([0.5])))
    assert scores(feature_map, w, 0.5) == pytest.approx(expected)
