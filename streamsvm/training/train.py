"""`train`: its arguments are checked and its data opened, before any work is spent."""

import inspect
import logging
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from numbers import Real
from typing import Any, ParamSpec, Unpack

from streamsvm.atomic import require_distinct
from streamsvm.blocks.kmers.feature_map import KmerMap
from streamsvm.engine.sites import open_site
from streamsvm.errors import InputError, UsageError
from streamsvm.events import Listener, ignore
from streamsvm.models.linear import LinearModel
from streamsvm.models.loading import as_model
from streamsvm.monitor.dashboard import live_page
from streamsvm.readers.cost_matrix import CostMatrix
from streamsvm.readers.matching import require_meaning
from streamsvm.resources import PathLike, Resources
from streamsvm.settings import (
    AlmStep,
    DcdOrder,
    InputFormat,
    InputOptions,
    Intercept,
    KernelMethod,
    KernelName,
    Kmers,
    Label,
    Limits,
    LossName,
    Method,
    Multiclass,
    Objective,
    OnError,
    Placement,
    Rescale,
    Scale,
    SolverName,
    TableFlags,
    as_ranges,
    flag,
)
from streamsvm.store.reading import Store
from streamsvm.training.basis import read_basis, with_gamma
from streamsvm.training.classes import as_class_weight, as_labels, resolved
from streamsvm.training.kernel_stages import (
    require_suited,
    require_within_reach,
    suggesting_centers,
)
from streamsvm.training.log import Log
from streamsvm.training.paths import claiming, paths_of, run_paths
from streamsvm.training.result import Result
from streamsvm.training.resuming import RunFiles
from streamsvm.training.run import Training
from streamsvm.training.solvers import implied_loss, require_takes
from streamsvm.training.sources import Sources, paths_in_words

logger = logging.getLogger(__name__)

Arguments = ParamSpec("Arguments")


@contextmanager
def open_training(
    data: Any,
    *,
    output: PathLike | None = None,
    format: InputFormat | None = None,
    on_error: OnError = InputOptions.on_error,
    hash_bits: int | None = None,
    solver: SolverName = Method.solver,
    C: float = Objective.C,
    loss: LossName | None = None,
    p: float | None = None,
    huber_width: float | None = None,
    intercept: Intercept = Objective.intercept,
    positive: Label | Iterable[Label] | None = None,
    class_weight: str | Mapping[Label, float] | None = None,
    multiclass: Multiclass = Objective.multiclass,
    cost_matrix: Any = None,
    rescale: Rescale = Objective.rescale,
    scale: Scale = Objective.scale,
    kernel: KernelName = Objective.kernel,
    gamma: float | str | None = None,
    degree: int | None = None,
    coef0: float | None = None,
    kernel_method: KernelMethod = Method.kernel_method,
    centers: int | None = None,
    warm_start: LinearModel | PathLike | None = None,
    validate: Any = None,
    tol: float = Limits.tol,
    max_passes: float | None = None,
    max_time: float | None = None,
    seed: int = Method.seed,
    alm_step: AlmStep = Method.alm_step,
    dcd_order: DcdOrder = Method.dcd_order,
    shrinking: bool = Method.shrinking,
    batch_size: int = Method.batch_size,
    wd_order: int = Kmers.wd_order,
    wd_weights: int = Kmers.wd_weights,
    spectrum: str | Iterable[tuple[int, int]] | None = None,
    spectrum_order: int = Kmers.spectrum_order,
    resume: bool = False,
    restart: bool = False,
    checkpoint: PathLike | None = None,
    checkpoint_every: float = Limits.checkpoint_every,
    keep_checkpoint: bool = False,
    memory: int | str | None = None,
    threads: int | None = None,
    scratch: PathLike | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    client: Any = None,
    dashboard: int | str | None = None,
    listener: Listener = ignore,
    **table: Unpack[TableFlags],
) -> Iterator[Training]:
    method = Method(solver, seed, alm_step, dcd_order, shrinking, batch_size, kernel_method)
    holdout = (float(validate), method.seed) if isinstance(validate, Real) else None
    objective = Objective(
        C,
        implied_loss(method.solver, multiclass, p) if loss is None else loss,
        p,
        huber_width,
        intercept,
        as_labels(positive),
        validate=holdout,
        multiclass=multiclass,
        rescale=rescale,
        scale=scale,
        kernel=kernel,
        gamma=gamma,
        degree=degree,
        coef0=coef0,
        centers=centers,
        centers_seed=None if centers is None else method.seed,
    )
    if cost_matrix is not None and not objective.is_joint:
        raise UsageError(
            "--cost-matrix is an option of --multiclass crammer-singer. Pass that too."
        )
    costs = None if cost_matrix is None else CostMatrix(cost_matrix, table.get("encoding"))
    kmers = Kmers(wd_order, wd_weights, as_ranges(spectrum), spectrum_order)
    limits = Limits(tol, max_passes, max_time, checkpoint_every)
    placement = Placement(workers, scheduler, client, dashboard, threads)
    require_suited(method, objective, placement)
    if not objective.is_exact_kernel:
        require_takes(method.solver, objective)
    weighing, warm = as_class_weight(class_weight), warm_start and as_model(warm_start)
    held_out = None if holdout else validate
    options = InputOptions(format, on_error, hash_bits, **table)

    target, folder = run_paths(data, held_out, output, checkpoint, resume)
    for path in filter(None, (target, folder)):
        require_distinct(path, cost_matrix)
    resources = Resources.resolve(memory, threads, scratch, target, folder, *paths_of(data))
    with ExitStack() as stack:
        stack.enter_context(claiming(target, folder))
        files = RunFiles(target, folder, resume, restart, keep_checkpoint)
        sources = Sources(data, held_out, options)
        require_meaning(options, *sources.sides, *([warm.columns] if warm else []))
        resources = resources.beside(sources.held_bytes)
        backend, shown_at = stack.enter_context(open_site(placement, resources))
        page = None
        if shown_at:
            title = paths_in_words(data) or "data from Python"
            listener = page = stack.enter_context(live_page(shown_at, title, listener))
        data, held_out = sources.as_stores(backend.resources, listener, stack)
        objective = resolved(objective, weighing, costs, *data)
        if data.store.manifest.length and (objective.scale != "none" or kernel != "linear"):
            option = "--scale" if kernel == "linear" else "--kernel"
            raise UsageError(f"{option} is for columns, but {data.name} has DNA. Leave it out.")
        problem = objective, kmer_map(kmers, *data), warm or None
        training = Training(
            data, held_out, *problem, method, limits, backend, files, listener, page
        )
        if kernel != "linear":
            training = _with_basis(training)
        if training.warm:
            training.modeller.require_suitable(training.warm)
        stack.enter_context(files.with_some_checkpoint(backend))
        yield training


def _with_basis(training: Training) -> Training:
    began, given, (store, name) = time.monotonic(), training.objective, training.data
    if not store.features:
        raise InputError(f"{name} has no features for a kernel to compare. Check the file.")
    if given.is_exact_kernel:
        require_within_reach(training.method, store.rows, name)
    else:
        logger.info(
            "The gap is that of the reduced problem, on %s centres.",
            f"{min(given.centers or 0, store.rows):,}",
        )
    objective = with_gamma(given, store)
    with suggesting_centers(objective):
        basis = read_basis(objective, store, name, training.backend.resources)
    spent = Log(1.0 + (given.gamma == "scale"), time.monotonic() - began)
    return replace(training, objective=objective, basis=basis, spent=spent)


def _with_arguments_of(
    opener: Callable[Arguments, Any],
) -> Callable[[Callable[..., Result]], Callable[Arguments, Result]]:
    def decorate(function: Any) -> Any:
        function.__signature__ = inspect.signature(opener).replace(return_annotation=Result)
        return function

    return decorate


@_with_arguments_of(open_training)
def train(data: Any, **options: Any) -> Result:
    """Train on a store, or on anything that `convert` reads, until the gap is at most `tol`.

    The arguments are the flags of `streamsvm train`, and `client`, a `distributed.Client` to run
    on. The model is written only if `output` is given, and checkpoints are kept only with `output`,
    `checkpoint` or `resume`. A run that a limit stops returns its best model, with `converged`
    false.
    """
    with open_training(data, **options) as training:
        return training.run()


def kmer_map(kmers: Kmers, store: Store, name: str) -> KmerMap | None:
    if length := store.manifest.length:
        return KmerMap(length, kmers)
    if given := [flag(key) for key, value in vars(kmers).items() if value != getattr(Kmers, key)]:
        raise UsageError(f"{given[0]} is an option for DNA, but {name} has numbers. Leave it out.")
    return None
