"""An optimum can be useless: where the classes overlap, it may name one of them for all rows."""

import logging
from collections.abc import Iterator

import numpy as np

from streamsvm.blocks.sparse import SparseRows
from streamsvm.models.linear import LinearModel
from streamsvm.readers.batch import Batch
from streamsvm.store.reading import Store

logger = logging.getLogger(__name__)

_FIRST_ROWS, _MOST_CELLS = 64, 2**18  # of a slice. Its cells are its entries and its scores.


def warn_of_one_class(model: LinearModel, store: Store, has_converged: bool) -> None:
    """Score the training rows until a second class is predicted, which mostly takes a few."""
    score, predicted = model.scoring(0), set[int]()
    for batch in _slices(store, model.outputs):
        predicted.update(np.unique(model.choose(score(batch)[0])).tolist())
        if len(predicted) > 1:
            return
    objective = model.objective
    remedies = ["--loss squared-hinge"] * (
        objective.loss in ("hinge", "huber") and not objective.is_joint
    )
    remedies += ["--class-weight balanced"] * (objective.class_weight is None)
    remedies += ["a larger -C" if has_converged else "training for longer"]
    logger.warning(
        "The model predicts the class %r for every training row. Try %s.%s",
        model.classes.tolist()[predicted.pop()],
        ", or ".join(remedies),
        " Its scores may still rank rows well: see the auroc of evaluate." * (model.outputs == 1),
    )


def _slices(store: Store, outputs: int) -> Iterator[Batch]:
    height = _FIRST_ROWS
    for index, block in enumerate(store.blocks):
        rows, start = store.block_rows(index), 0
        most = max(_MOST_CELLS // (block.entries // block.rows + outputs), 1)
        while start < block.rows:
            stop = min(start + min(height, most), block.rows)
            some = store.layout.to_sparse(rows.slice(start, stop))
            yield Batch(_on_their_own(some), np.zeros(stop - start, np.uint16))
            start, height = stop, min(4 * height, _MOST_CELLS)


def _on_their_own(rows: SparseRows) -> SparseRows:
    """A slice still refers to its whole block, all of whose indices scoring would copy."""
    span = slice(rows.indptr[0], rows.indptr[-1])
    values = None if rows.values is None else rows.values[span].astype(np.float64)
    return SparseRows(rows.indptr - rows.indptr[0], rows.indices[span].astype(np.uint32), values)
