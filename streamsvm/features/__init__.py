"""A feature map turns the rows of some data into the features that a model weighs.

    feature_map.py     what a map has to answer
    coefficients.py    a model's matrix of coefficients, dense or sparse
    columns.py         the stored columns as they are, and their matching to a model's
    names.py           the names of those columns' features, by which they are matched
    weighted.py        a table's tf-idf weights, and the means of its missing numbers
    decimals.py        the decimals that a store's float32 values stand for
    changed_values.py  the view of a map that changes values as blocks are loaded
    normalized.py      rows of unit length, or of logarithms of counts
    scaled.py          columns divided by their largest magnitude, or standardised
    statistics.py      the means and variances of any map's columns, in a pass
    spreads.py         their estimate without a pass, which a model keeps
    shares.py          dividing the score of a sequence of DNA among its bases
    kmers/             the k-mers of DNA
    gapped/            the gapped k-mers of DNA
    kernel/            a row's kernel values with some centres

Maps wrap each other. Starting from the stored columns, each kind in `KINDS` is asked in turn
whether it applies. Outside this package only the planner tells one kind from the others, because
an exact kernel needs solvers of its own.
"""

from streamsvm.features.columns import StoredColumns
from streamsvm.features.feature_map import FeatureMap, Request, Saved
from streamsvm.features.gapped.feature_map import GappedMap, WalshMap
from streamsvm.features.kernel.expansions import ExactExpansion, ReducedExpansion
from streamsvm.features.kernel.values import KernelMap
from streamsvm.features.kmers.feature_map import KmerMap
from streamsvm.features.normalized import Normalized
from streamsvm.features.scaled import Scaled, Standardized
from streamsvm.features.weighted import WeightedColumns

KINDS: tuple[type[FeatureMap], ...] = (
    KmerMap,
    GappedMap,
    WalshMap,
    WeightedColumns,
    Normalized,
    Scaled,
    Standardized,
    KernelMap,
    ReducedExpansion,
    ExactExpansion,
)


def fit(request: Request) -> FeatureMap:
    """Return the map that a run's options ask for, on its training data."""
    feature_map: FeatureMap = StoredColumns.of_store(request.store)
    for kind in KINDS:
        feature_map = kind.fit(feature_map, request)
    return feature_map


def restore(saved: Saved) -> FeatureMap:
    """Return the map of a saved model. Raise ValueError if its parts do not fit together."""
    width = saved.header["data"]["features"] if "centers" in saved.arrays else saved.dimension
    feature_map: FeatureMap = StoredColumns.of_model(saved.header, width)
    for kind in KINDS:
        feature_map = kind.restore(feature_map, saved)
    is_same_kind = feature_map.to_header()["kind"] == saved.header["feature_map"]["kind"]
    if not (is_same_kind and feature_map.dimension == saved.dimension):
        raise ValueError("the feature map is not the one that the model describes")
    return feature_map
