"""Which of a model's weights each column of some data meets."""

from typing import NamedTuple

import numpy as np

from streamsvm.arrays import Array
from streamsvm.columns import ABSENT, TEXT, Columns, is_renaming, places_by_name
from streamsvm.engine.kernel_source import Expansion
from streamsvm.engine.view import Lens
from streamsvm.errors import InputError
from streamsvm.models.kernel import KernelModel
from streamsvm.models.linear import LinearModel
from streamsvm.readers.feature_hashing import columns_of, keys_of_texts, unnamed_for_hashing
from streamsvm.settings import Missing
from streamsvm.store.manifest import Manifest


class Alignment(NamedTuple):
    """These columns of a store meet those of a model."""

    stored: slice | Array
    modelled: slice | Array
    is_renamed: bool = False

    def weights(self, model: LinearModel, features: int) -> Array:
        """For each output, the model's weights in the store's columns, and then its intercept."""
        if isinstance(model, KernelModel):  # Its view has done the aligning.
            return np.column_stack([model.coef, model.intercept])
        weights = np.zeros((model.outputs, features + 1))
        for w, coef, intercept in zip(weights, model.coef, model.intercept, strict=True):
            w[:-1][self.stored], w[-1] = coef[self.modelled], intercept
        return weights


def lens_for(model: LinearModel, store: Manifest, name: str) -> Lens:
    """The view of a store that the model's weights apply to."""
    if not isinstance(model, KernelModel):
        return Lens(model.kmers)
    alignment, own = align(model, store, name), np.arange(model.features)
    columns = np.full(store.layout.features, -1)
    columns[alignment.stored] = own[alignment.modelled]
    is_same = np.array_equal(columns, own)
    return Lens(expansion=Expansion(model.expansion, None if is_same else columns))


def align(
    model: LinearModel, store: Manifest, name: str, missing: Missing | None = None
) -> Alignment:
    ours, theirs, features = model.columns, store.columns, store.layout.features
    missing = missing or ("zero" if "zero" in (ours.missing, theirs.missing) else "fail")
    if model.kmers:
        return Alignment(slice(None), slice(None))
    if theirs.hash_bits:
        is_shifted = {ours.hash_base, theirs.hash_base} == {0, None}
        if is_shifted or _hashing(theirs) != _hashing(ours):
            raise InputError(
                f"{name} is hashed into {theirs.hash_bits} bits, and not as the model's data was. "
                "Convert it with that data's --hash-bits and columns, or give the file itself."
            )
        if ours.names and theirs.names:
            places_by_name(ours.names, theirs.names, name, missing)
        return Alignment(slice(None), slice(None))
    if ours.table and TEXT in ours.table.roles:
        raise InputError(
            f"The model hashes columns of text. Convert {name} with --hash-bits {ours.hash_bits}."
        )
    stored: slice | Array = slice(None)
    wanted, is_renamed = np.arange(len(ours.names or ())), False
    if ours.names and theirs.names:
        is_renamed = not (theirs.table or ours.hash_bits) and is_renaming(ours, theirs.names)
        if not is_renamed:
            places = np.array(places_by_name(ours.names, theirs.names, name, missing))
            stored, wanted = places[places != ABSENT], wanted[places != ABSENT]
    if ours.hash_bits and ours.names:
        if not theirs.names and (features != len(ours.names) or store.index_base is not None):
            raise unnamed_for_hashing(name)
        return Alignment(stored, columns_of(keys_of_texts(ours.names)[wanted], ours.hash_bits))
    if ours.hash_bits:
        base = ours.first_key if store.index_base is None else store.index_base
        return Alignment(
            stored, columns_of(np.arange(base, base + features, dtype=np.uint64), ours.hash_bits)
        )
    if not isinstance(stored, slice):
        return Alignment(stored, wanted)
    if theirs.table and (features < model.features or (ours.table and features > model.features)):
        raise InputError(
            f"{name} has {features:,} columns of features, but {model.features:,} are expected, to "
            "be matched by position. Convert it with the training data's columns."
        )
    known = model.known_columns(features, store.index_base)
    offset = model.column_offset(store.index_base)
    return Alignment(known, slice(known.start + offset, known.stop + offset), is_renamed)


def _hashing(columns: Columns) -> tuple[int | None, bool, set[object]]:
    """What decides the keys: the bits, whether columns have names, and which hold categories."""
    roles = columns.table.feature_roles if columns.table else ""
    pairs = zip(columns.names or range(len(roles)), roles, strict=False)
    return columns.hash_bits, bool(columns.names), {pair for pair in pairs if pair[1] == TEXT}


def require_index_base(model: LinearModel, uses_index_0: bool, name: str) -> None:
    if model.meta["index_base"] is None and uses_index_0 and not model.columns.hash_bits:
        raise InputError(
            f"{name} uses index 0, but the model was trained on arrays, whose first column is "
            "index 1. Write the file with indices from 1."
        )
