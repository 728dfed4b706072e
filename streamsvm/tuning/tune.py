"""`tune`: the settings are compared, and the winner is trained on all rows."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from streamsvm.allocator import release_freed_memory
from streamsvm.errors import UsageError
from streamsvm.models.linear import LinearModel
from streamsvm.monitor.plots import Picture
from streamsvm.resources import PathLike
from streamsvm.settings import Label, LossName, Metric, Objective, Selection, flag
from streamsvm.training.identity import Identity
from streamsvm.training.loop import StopReason
from streamsvm.training.paths import paths_of
from streamsvm.training.result import Result
from streamsvm.training.run import Training
from streamsvm.training.train import open_training
from streamsvm.tuning.grid import AXES, Grid, Setting, with_setting
from streamsvm.tuning.ledger import Entry
from streamsvm.tuning.search import Search

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tuning:
    """The winner's run, and the keys of `streamsvm tune --json`."""

    final: Result
    best: Setting
    score: float
    metric: Metric
    folds: int | None
    results: list[Entry] = field(repr=False)
    converged: bool
    stop_reason: StopReason
    passes: float
    seconds: float
    at_edge: list[str]  # the settings whose best value is the first or the last of its list

    @property
    def model(self) -> LinearModel:
        return self.final.model

    @property
    def positive(self) -> Label | None:
        return self.model.positive

    @property
    def loss(self) -> LossName:
        return self.final.loss

    def summary(self) -> dict[str, Any]:
        more = {"at_edge": self.at_edge, "positive": self.positive, "final": self.final.summary()}
        return {"loss": self.loss, **self.model.meta["search"]["result"], **more}


def tune(
    data: Any,
    *,
    folds: int | None = None,
    metric: Metric | None = None,
    plot: PathLike | None = None,
    **options: Any,
) -> Tuning:
    """Compare settings on held-out rows, and train the best on all rows.

    The other arguments are those of `train`. `C`, `p`, `gamma`, `wd_order`, `wd_weights` and
    `spectrum_order` may be lists, and every combination is tried. The rows are held out in 5
    stratified folds, unless `folds` or `validate` is given. The `metric` is auROC for two classes
    and accuracy for more, unless it is given. `plot` names a picture of the scores.
    """
    has_folds = options.get("validate") is None
    if folds is not None and not has_folds:
        raise UsageError("--folds and --validate each choose the held-out rows. Pass one of them.")
    selection = Selection(Selection.folds if folds is None else folds, metric or Selection.metric)
    grid = Grid.of(options)
    picture = None if plot is None else Picture(Path(plot), options.get("output"), *paths_of(data))
    options = {name: it for name, it in options.items() if name not in AXES or it is not None}
    options |= grid.settings[0]
    with open_training(data, **options) as training:
        for setting in grid.settings:  # The data may not suit a later one.
            with_setting(training, setting)
        if picture:  # It is drawn once the runs have freed their memory.
            training.backend.resources.share(Picture.BYTES, 0, f"draw {plot}")
        if metric is None:
            selection = selection.for_classes(len(training.modeller.classes))
        identity = _identity(training, grid, selection)
        training.files.bind(identity)
        model = training.files.earlier_model(lambda it: _identity_of(it, identity, grid))
        if model and _is_finished(model, training):
            training.files.note_finished()
            final = Result(model, **model.meta["result"], resumed_from=None)
            final = replace(final, resumed_from=final.iterations)
        else:
            final = _searched(training, grid, selection, identity)
        result = final.model.meta["search"]["result"]
        tuning = Tuning(final, **result, at_edge=grid.edges_at(result["best"]))
        training.conclude(final.model, tuning.converged)
        if picture:
            release_freed_memory()
            picture.of_search(tuning.results, grid.axes, tuning.best, tuning.metric)
    for name in tuning.at_edge:
        value = tuning.best[name]
        logger.warning(
            "The best %s, %g, is at the edge of its list. Add %s values, which may do better.",
            *(flag(name), value, "smaller" if value == grid.axes[name][0] else "larger"),
        )
    return tuning


def _identity(training: Training, grid: Grid, selection: Selection) -> Identity:
    held_out, seed = training.held_out, training.method.seed
    has_folds = not (held_out or training.objective.validate)
    plan = {name: grid.axes.get(name) for name in AXES} | {
        "metric": selection.metric,
        "folds": selection.folds if has_folds else None,
        "seed": seed if has_folds else None,
        "validate": held_out and held_out.store.manifest.fingerprint,
    }
    return replace(training.identity, search=plan)


def _identity_of(model: LinearModel, ours: Identity, grid: Grid) -> Identity:
    """A model from `train` may stand where a search of its settings begins."""
    if search := model.meta.get("search"):
        return Identity.from_document(search["identity"])
    theirs = Identity.of_model(model)
    if (theirs.objective.loss, theirs.objective.kernel) == (
        ours.objective.loss,
        ours.objective.kernel,
    ):
        searched = {it: getattr(ours.objective, it) for it in grid.axes if hasattr(Objective, it)}
        theirs = replace(theirs, objective=replace(theirs.objective, **searched))
    return replace(theirs, search=ours.search)


def _is_finished(model: LinearModel, training: Training) -> bool:
    """Whether the model of this very search leaves nothing to do."""
    is_finished = (
        "search" in model.meta
        and model.meta["search"]["result"]["converged"]
        and model.meta["settings"]["tol"] <= training.limits.tol
        and model.columns == training.identity.columns
        and training.has_true_figures(model)
    )
    if not is_finished:
        logger.info("The saved model does not settle this search, so it starts afresh.")
    return bool(is_finished)


def _searched(training: Training, grid: Grid, selection: Selection, identity: Identity) -> Result:
    search = Search(training, grid, selection)
    search.compare()
    final, ledger = search.train_winner(), search.ledger
    unscored = {"score": None, "std": None, "fold_scores": None, "gap": None, "converged": False}
    assert identity.search
    result = {
        "best": grid.settings[ledger.best],
        "score": ledger.results[ledger.best]["score"],
        "metric": selection.metric,
        "folds": identity.search["folds"],
        "results": [
            *ledger.results,
            *(it | unscored for it in grid.settings[len(ledger.results) :]),
        ],
        "converged": final.converged and not search.limit,
        "stop_reason": search.limit or final.stop_reason,
        "passes": ledger.passes + final.passes,
        "seconds": ledger.seconds + final.seconds,
    }
    final.model.meta["search"] = {"identity": identity.to_document(), "result": result}
    return final
