"""Which of a model's weights each column of a store meets."""

import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamsvm.arrays import Array
from streamsvm.columns import ABSENT
from streamsvm.engine.kernel_source import Expansion
from streamsvm.engine.view import Lens
from streamsvm.errors import InputError
from streamsvm.models.kernel import KernelModel
from streamsvm.models.linear import LinearModel
from streamsvm.readers.feature_hashing import columns_of, keys_of_texts
from streamsvm.readers.matching import Match, match, require_base
from streamsvm.settings import InputOptions
from streamsvm.store.manifest import Manifest
from streamsvm.store.reading import Store


class Alignment(NamedTuple):
    """These columns of a store meet those of a model."""

    stored: slice | Array = slice(None)
    modelled: slice | Array = slice(None)
    match: Match = Match()

    def weights(self, model: LinearModel, features: int) -> Array:
        """For each output, the model's weights in the store's columns, and then its intercept."""
        if isinstance(model, KernelModel):  # Its view has done the aligning.
            return np.column_stack([model.coef, model.intercept])
        weights = np.zeros((model.outputs, features + 1))
        for w, coef, intercept in zip(weights, model.coef, model.intercept, strict=True):
            w[:-1][self.stored], w[-1] = coef[self.modelled], intercept
        return weights


def store_under(options: InputOptions, store: Store, name: str) -> Store:
    """Return the same store, with columns that are matched under these options."""
    columns, store = store.manifest.columns.under(options), copy.copy(store)
    require_base(columns, name)
    store.manifest = replace(store.manifest, columns=columns)
    return store


def lens_for(model: LinearModel, store: Manifest, name: str) -> Lens:
    """The view of a store that the model's weights apply to."""
    if not isinstance(model, KernelModel):
        return Lens(model.kmers)
    alignment, own = align(model, store, name), np.arange(model.features)
    columns = np.full(store.layout.features, -1)
    columns[alignment.stored] = own[alignment.modelled]
    is_same = np.array_equal(columns, own)
    return Lens(expansion=Expansion(model.expansion, None if is_same else columns))


def align(model: LinearModel, store: Manifest, name: str) -> Alignment:
    if model.kmers:
        return Alignment()
    known, features = model.columns, store.layout.features
    if known.has_categories and not store.columns.hash_bits:
        raise InputError(
            f"The model hashes columns of text. Convert {name} with --hash-bits {known.hash_bits}."
        )
    matched = match(known, store.columns, name)
    if store.columns.hash_bits:
        return Alignment(match=matched)
    stored: slice | Array
    wanted: slice | Array
    if matched.places is not None:
        places = np.array(matched.places)
        stored, wanted = places[places != ABSENT], np.flatnonzero(places != ABSENT)
    elif known.hash_bits and not known.names:
        first = known.first_key + matched.shift
        keys = np.arange(first, first + features, dtype=np.uint64)
        return Alignment(slice(None), columns_of(keys, known.hash_bits), matched)
    else:
        start = max(-matched.shift, 0)
        stop = max(min(features, (known.width or 0) - matched.shift), start)
        stored, wanted = slice(start, stop), slice(start + matched.shift, stop + matched.shift)
    if known.hash_bits and known.names:
        wanted = columns_of(keys_of_texts(known.names)[wanted], known.hash_bits)
    return Alignment(stored, wanted, matched)
