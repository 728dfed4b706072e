"""`tune` is the run of `train` with more problems: it compares settings, and trains the best."""

import logging
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from streamsvm.models.header import SearchReport, StopReason
from streamsvm.models.measures import choose_metric
from streamsvm.models.model import Model
from streamsvm.monitor.plots import PlotFile
from streamsvm.options import (
    Label,
    LossName,
    Metric,
    Placement,
    Selection,
    TrainCall,
    TuneCall,
    flag,
    takes,
)
from streamsvm.reporting.errors import UsageError
from streamsvm.system.allocator import release_freed_memory
from streamsvm.training.cost_path import cost_path
from streamsvm.training.modelling import Result
from streamsvm.training.paths import paths_of
from streamsvm.training.plan import require_suitable
from streamsvm.training.resuming import Identity
from streamsvm.training.run import Run, open_run
from streamsvm.training.search import AXES, Grid, Search, Setting
from streamsvm.training.train import conclude, identity_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tuning:
    """A tuning has the winner's result, and the keys of `streamsvm tune --json`."""

    final: Result
    best: Setting
    score: float
    metric: Metric
    folds: int | None
    results: list[dict[str, Any]] = field(repr=False)
    converged: bool
    stop_reason: StopReason
    passes: float
    seconds: float
    at_edge: list[str]  # the options whose best value is the first or the last of its list

    @property
    def model(self) -> Model:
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


@takes(TuneCall)
def tune(call: TuneCall) -> Tuning:
    """Compare settings on held-out rows, and train the best on all rows.

    The other arguments are those of `train`. `C`, `l1_ratio`, `p`, `epsilon`, `gamma`, `wd_order`,
    `wd_weights` and `spectrum_order` may be lists, and every combination is tried. With `l1_ratio`,
    `C` defaults to a path from the smallest value that gives a weight. The rows are held out in 5
    stratified folds, unless `folds` or `validate` is given. The `metric` is auROC for two classes,
    accuracy for more, the precision at 1 for label sets and the RMSE for regression, unless it is
    given. `plot` names a picture of the scores.
    """
    if call.folds is not None and call.validate is not None:
        raise UsageError("--folds and --validate each choose the held-out rows. Pass one of them.")
    selection, grid = call.part(Selection), Grid.of(call)
    folds = selection.folds or Selection.DEFAULT_FOLDS if call.validate is None else None
    picture = None
    if call.plot is not None:
        picture = PlotFile(Path(call.plot), call.output, *paths_of(call.data))

    first = vars(grid.kmers) | {"l1_ratio": TrainCall.l1_ratio} | grid.settings[0]
    with open_run(call.part(TrainCall, **first), "tune") as opened:
        for alike in grid.by_features()[1:]:  # The data or the solver may not suit a later setting.
            later = grid.applied(opened, alike[0])
            require_suitable(later.method, later.objective, call.part(Placement))
        run, grid = _with_path(opened, grid) if call.C is None else (opened, grid)
        if picture:  # It is drawn once the runs have freed their memory.
            run.backend.resources.share(PlotFile.BYTES, 0, f"draw {call.plot}")
        metric = choose_metric(run.builder.blank(), selection.metric, run.data.name)
        identity = _identity(run, grid, folds, metric)
        run.checkpointer.bind(identity)
        run.report_settings(**grid.axes)

        if model := _finished_model(run, identity, grid):
            final = Result.of(model, model.meta["result"]["iterations"])
        else:
            search = Search(run, grid, folds, metric, is_default_metric=not selection.metric)
            search.compare()
            final = search.train_winner()
            report = _report(search, final, grid, folds, metric)
            final.model.meta["search"] = {"identity": identity.to_document(), "result": report}

        report = final.model.meta["search"]["result"]
        tuning = Tuning(final, **report, at_edge=grid.edges_at(report["best"]))
        conclude(run, final.model, tuning.converged, is_new=model is None)
        if picture:
            release_freed_memory()
            picture.draw_search(tuning.results, grid.axes, tuning.best, tuning.metric)
        _warn_of_edges(tuning, grid)
    return tuning


def _with_path(run: Run, grid: Grid) -> tuple[Run, Grid]:
    """Replace the default values of C by a path that suits the data, if there is an L1 penalty."""
    if not grid.l1_ratios:
        return run, grid
    costs, passes = cost_path(run, grid.l1_ratios)
    logger.info("The first weight leaves 0 just below C = %g, so the path starts there.", costs[0])
    run = replace(run, spent=replace(run.spent, passes=run.spent.passes + passes))
    return run, replace(grid, axes=grid.axes | {"C": costs})


def _identity(run: Run, grid: Grid, folds: int | None, metric: Metric) -> Identity:
    search = {name: grid.axes.get(name) for name in AXES} | {
        "metric": metric,
        "folds": folds,
        "seed": None if folds is None else run.method.seed,
        "validate": run.held_out and run.held_out.store.manifest.fingerprint,
    }
    return replace(run.identity, search=search)


def _finished_model(run: Run, ours: Identity, grid: Grid) -> Model | None:
    """Return the model that --resume finds, if it leaves nothing of this search to do."""
    if (model := run.earlier_model()) is None:
        return None
    search = model.meta.get("search")
    run.require_own_model(ours, search["identity"] if search else _as_a_search(model, ours, grid))
    if (
        search
        and search["result"]["converged"]
        and model.meta["settings"]["tol"] <= run.limits.tol
        and model.columns == run.data.store.manifest.columns
        and run.has_true_figures(model)
    ):
        return model
    logger.info("The saved model does not settle this search, so it starts afresh.")
    return None


def _as_a_search(model: Model, ours: Identity, grid: Grid) -> dict[str, Any]:
    """Return the identity of a model from `train`, which a search of its settings may replace."""
    theirs, objective = identity_of(model), asdict(ours.objective)
    if all(theirs["objective"][name] == objective[name] for name in ("loss", "kernel")):
        theirs["objective"] |= {name: objective[name] for name in grid.axes if name in objective}
    return theirs | {"search": ours.search}


def _report(
    search: Search, final: Result, grid: Grid, folds: int | None, metric: Metric
) -> SearchReport:
    state = search.state
    unscored = {"score": None, "std": None, "fold_scores": None, "gap": None, "converged": False}
    unscored |= {"nonzero_weights": None} if grid.l1_ratios else {}
    return SearchReport(
        best=grid.settings[state.best],
        score=state.results[state.best]["score"],
        metric=metric,
        folds=folds,
        results=[*state.results, *(it | unscored for it in grid.settings[len(state.results) :])],
        converged=final.converged and not search.limit,
        stop_reason=search.limit or final.stop_reason,
        passes=state.passes + final.passes,
        seconds=state.seconds + final.seconds,
    )


def _warn_of_edges(tuning: Tuning, grid: Grid) -> None:
    for name in tuning.at_edge:
        value = tuning.best[name]
        logger.warning(
            "The best %s, %g, is at the edge of its list. Add %s values, which may do better.",
            *(flag(name), value, "smaller" if value == grid.axes[name][0] else "larger"),
        )
