"""This module scores the rows of a store or a file with a model, a bounded number at a time."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Protocol

from streamsvm.blocks.sequences import MIXED
from streamsvm.engine.backend import EngineFactory, deploy
from streamsvm.engine.memory import bytes_per_thread
from streamsvm.engine.operations import Needs
from streamsvm.engine.view import View, ViewSpec, open_view
from streamsvm.features.coefficients import by_feature_bytes, bytes_of, is_sparse
from streamsvm.features.feature_map import Alignment
from streamsvm.models.label_sets import as_indicators
from streamsvm.models.model import Model
from streamsvm.models.sorting import LEAST_SORTING_BYTES
from streamsvm.models.store_scores import (
    SCORES_AT_ONCE,
    TILE_BYTES,
    Scored,
    has_matrices,
    multiplies_locally,
    multiply_locally,
    scores_of,
    scoring_needs,
)
from streamsvm.options import Column, InputOptions, Label, Placement, ScoringCall
from streamsvm.readers import Input, identify, require_taken
from streamsvm.readers.batch import (
    Batch,
    no_rows,
    note_ambiguous,
)
from streamsvm.readers.columns import Columns
from streamsvm.readers.labels import for_classes
from streamsvm.readers.matching import require_meaning
from streamsvm.readers.reader import Reading, name_of_files
from streamsvm.reporting.errors import InputError, UsageError
from streamsvm.reporting.events import Advanced, Listener
from streamsvm.store.conversion import temporary_store
from streamsvm.store.reading import Store
from streamsvm.store.stored_input import StoredInput, source_of, stores_in
from streamsvm.system.resources import Resources
from streamsvm.system.threads import blas_threads, ordered_map

logger = logging.getLogger(__name__)

_BYTES_PER_CLASS = 1500  # for a class's label, its figures in the model's result, and its counts
_COPIES_OF_SCORES = 8  # that ranking a tile's scores and turning them into probabilities take


class Scorer(Protocol):
    """Iterating over a scorer yields the scores of all its rows, in parts."""

    name: str
    spare_bytes: int  # the memory that is left for the consumer of the scores

    @property
    def labels(self) -> Sequence[Label | None]:
        """The distinct labels that have been read so far."""

    def __iter__(self) -> Iterator[Scored]: ...


@contextmanager
def open_scorer(
    model: Model,
    call: ScoringCall,
    resources: Resources,
    read_labels: bool,
    keep: Sequence[Column] = (),
) -> Iterator[Scorer]:
    """Open a call's data for scoring. A store is scored in a pass, and a file as it is read.

    The columns in `keep` come with the scores, and the rows are then in the input's order.
    """
    options, placement = call.part(InputOptions), call.part(Placement)
    if not (stores := stores_in(call.data, options)):
        if options.multilabel and read_labels and not model.objective.multilabel:
            raise UsageError("--multilabel needs a model that was trained with it. Leave it out.")
        options = replace(options, multilabel=options.multilabel or model.objective.multilabel)
        if options.label_type == "measurement" and not model.objective.is_regression:
            raise UsageError("--label-type measurement needs a model of regression. Leave it out.")
        source = identify(call.data, options, expects_table=model.columns.table is not None)
        require_taken(options, [source.kind])
        require_meaning(options, model.columns, source.kind)
        if placement.has_cluster:
            logger.info("Workers read only stores, so this data is scored here as it is read.")
        yield _StreamScorer(model, source, options, resources, call.listener, read_labels, keep)
        return
    require_taken(options, ["store"])
    if keep:
        _require_names(stores)
        if placement.has_cluster:
            logger.info("Workers do not send names, so with --keep this store is scored here.")
        source = StoredInput.of(stores, options)
        yield _StreamScorer(model, source, options, resources, call.listener, read_labels, keep)
        return
    name = name_of_files([str(store.path) for store in stores])
    resources = resources.beside(sum(store.held_bytes for store in stores))
    require_meaning(options, model.columns, stores[0].manifest.columns)
    with ExitStack() as stack:
        if isinstance(store := source_of(stores, options), Input):  # They are joined first.
            joining = for_classes(options, model.training_classes), Columns(), resources
            store = stack.enter_context(temporary_store(store, *joining, call.listener))
        store = store.under(options, name)
        if read_labels:
            require_same_labelling(model, store, name)
        alignment, job = model.feature_map.align(store, name), f"score {name}"
        spec = ViewSpec(alignment.feature_map)
        view = stack.enter_context(open_view(store, spec, resources.scratch))
        if _is_scored_here(model, view, placement):
            scorer: Scorer = _LocalScorer(model, view, alignment, resources, call.listener, name)
        else:
            backend, _ = stack.enter_context(deploy(placement, resources))
            factory = backend.plan(view, StoreScorer.needs(model, view), job, revisits=False)
            scorer = StoreScorer(model, view, alignment, factory, call.listener, name)
        alignment.report(name)
        yield scorer


def _require_names(stores: Sequence[Store]) -> None:
    for store in stores:
        if not store.manifest.has_names:
            raise UsageError(
                f"{store.path} has nothing for --keep, since a store holds no cells of its input "
                "but FASTA names. Give predict the file that it was converted from."
            )


def labels_of(store: Store) -> Sequence[Label | None]:
    """Return the label that each code of a store stands for. Measurements have no codes."""
    return store.classes or [None] * (not store.measurements)


def require_same_labelling(model: Model, store: Store, name: str) -> None:
    """Refuse to compare one class, a set of labels and a number with one another."""
    if store.measurements and not model.objective.is_regression:
        raise InputError(
            f"The labels of {name} are measurements, but the model gives each row "
            f"{model.objective.prediction}. Label the test data as the training data was."
        )
    if store.classes and store.multilabel != model.objective.multilabel:
        kinds = "one class", "a set of labels"
        raise InputError(
            f"{name} has {kinds[store.multilabel]} for each row, but the model gives "
            f"{model.objective.prediction}. Convert it "
            f"{'without' if store.multilabel else 'with'} --multilabel."
        )


def _is_scored_here(model: Model, view: View, placement: Placement) -> bool:
    """Tell whether to do without the engine, which would keep every row's scores until the end."""
    if not has_matrices(view):
        return False
    must = is_sparse(model.coef) or multiplies_locally(view, model.outputs)
    if must and placement.has_cluster:
        logger.info("The model is sparse or has too many outputs for workers, so it scores here.")
    return must or (model.outputs > 1 and not placement.has_cluster)


class StoreScorer:
    """This scores a store in one pass, and yields the rows in the store's order."""

    def __init__(
        self,
        model: Model,
        view: View,
        alignment: Alignment,
        factory: EngineFactory,
        listener: Listener,
        name: str,
    ) -> None:
        self._model, self._view, self._alignment = model, view, alignment
        self._factory, self._listener, self.name = factory, listener, name
        self.labels = labels_of(view.store)
        self.spare_bytes = factory.spare_bytes + LEAST_SORTING_BYTES

    @staticmethod
    def needs(model: Model, view: View) -> Needs:
        return scoring_needs(view, model.outputs, 1, _consumer_bytes(model) + bytes_of(model.coef))

    def __iter__(self) -> Iterator[Scored]:
        weights = self._alignment.weights(self._model)
        return scores_of(self._view, self._factory, [[w] for w in weights], self._listener)


class _LocalScorer:
    """This does the same on this process's threads, with one product for each tile of rows."""

    def __init__(
        self,
        model: Model,
        view: View,
        alignment: Alignment,
        resources: Resources,
        listener: Listener,
        name: str,
    ) -> None:
        self._model, self._view, self._alignment, self._listener = model, view, alignment, listener
        fixed = _consumer_bytes(model) + alignment.matrix_bytes(model)
        needs = view.with_own(Needs(fixed, thread_bytes=TILE_BYTES))
        per_thread = bytes_per_thread(view.source, needs)
        fixed = needs.fixed_bytes + per_thread - needs.thread_bytes  # with one more block
        self._threads, spare = resources.share(fixed, per_thread, f"score {name}")
        self.name, self.spare_bytes = name, spare + LEAST_SORTING_BYTES
        self.labels = labels_of(view.store)

    def __iter__(self) -> Iterator[Scored]:
        weights = self._alignment.matrix(self._model), self._model.intercept
        return multiply_locally(self._view, [weights], self._threads, self._listener)


class _StreamScorer:
    """This scores any other input on threads, batch by batch as it is read."""

    def __init__(
        self,
        model: Model,
        source: Input,
        options: InputOptions,
        resources: Resources,
        listener: Listener,
        read_labels: bool,
        keep: Sequence[Column],
    ) -> None:
        self._model, self._listener, self._keep = model, listener, keep
        fixed, per_thread = model.feature_map.scoring_bytes(model.outputs, source.thread_bytes)
        fixed += by_feature_bytes(model.coef, model.coef.shape[1] + 2, is_in_order=True)
        per_thread += TILE_BYTES * (model.outputs > 1)
        fixed += _consumer_bytes(model) + source.library_bytes + source.least_bytes
        self._threads, spare = resources.share(fixed, per_thread, "score this data")
        options = for_classes(options, model.training_classes)
        if model.objective.is_regression:
            options = replace(options, label_type="measurement")
        sorting = spare // 2 * read_labels  # Metrics sort the scores. Predictions are in order.
        reading = Reading(
            self._threads, spare - sorting, "float64", options, read_labels, resources.scratch
        )
        known = model.columns.under(options)
        takes_empty = model.feature_map.input.sequence_length == MIXED
        reading = replace(reading, keep=keep, takes_empty=takes_empty)
        self._reader = source.reader(replace(reading, known=known, features=model.features))
        self._shift = known.shift_for(self._reader.indexed)
        self.name, self.labels = self._reader.name, self._reader.encoder.labels
        self.spare_bytes = sorting + LEAST_SORTING_BYTES

    def __iter__(self) -> Iterator[Scored]:
        model, reader = self._model, self._reader
        score, unseen, ambiguous, rows = model.batch_scorer(self._shift), 0, 0, 0
        most = max(SCORES_AT_ONCE // model.outputs, 1)

        def scored(batch: Batch) -> tuple[Scored, int, int]:
            model.feature_map.input.require_rows(batch.length, self.name)
            scores, unseen = score(batch)
            labels = batch.labels if batch.label_sets is None else as_indicators(batch.label_sets)
            found = Scored(scores, labels, batch.weights, kept=self._kept(batch))
            return found, unseen, batch.ambiguous_bases

        with blas_threads(1), ThreadPoolExecutor(self._threads) as pool:
            parts = (part for batch in reader.batches(pool) for part in batch.parts(most))
            for found, *counts in ordered_map(scored, parts, pool, self._threads):
                rows += len(found.scores)
                unseen, ambiguous = unseen + counts[0], ambiguous + counts[1]
                yield found
                self._listener(Advanced("scoring", *reader.position()))
        if rows == 0:
            raise no_rows(self.name)
        model.feature_map.report_unseen(unseen)
        note_ambiguous(ambiguous)

    def _kept(self, batch: Batch) -> Any:
        if not self._keep or batch.kept is not None:
            return batch.kept
        from streamsvm.readers.kept import of_names

        if batch.length and any(names := batch.names()):
            return of_names(names, self._keep)
        found = "DNA without FASTA names" if batch.length else "neither a table nor an AnnData"
        raise UsageError(
            f"{self.name} is {found}, so it has nothing for --keep. Leave that out: the "
            "predictions are in the order of the rows."
        )


def _consumer_bytes(model: Model) -> int:
    """Return the memory for the model, for sorting, for metrics, and for each class's records."""
    metrics = _COPIES_OF_SCORES * 8 * SCORES_AT_ONCE * (model.outputs > 1)
    records = _BYTES_PER_CLASS * len(model.classes)
    records += model.feature_map.input.nbytes if model.columns.design else 0
    return bytes_of(model.coef) + LEAST_SORTING_BYTES + metrics + records
