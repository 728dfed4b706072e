"""train and plot."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import streamsvm
from streamsvm.cli.console import STOPPED, leave, report, running
from streamsvm.cli.options import (
    Absent,
    HashBits,
    Json,
    Memory,
    Quiet,
    Scheduler,
    Scratch,
    Skipping,
    Threads,
    Workers,
    with_input_flags,
)
from streamsvm.settings import (
    AlmStep,
    DcdOrder,
    InputOptions,
    Intercept,
    KernelMethod,
    KernelName,
    Kmers,
    Limits,
    LossName,
    Method,
    Multiclass,
    Objective,
    Rescale,
    Scale,
    SolverName,
)
from streamsvm.training.paths import model_path


@with_input_flags
def train(
    data: Annotated[Path, Argument(help="A store, or a file that convert reads.")],
    output: Annotated[
        Path | None,
        Option("-o", "--output", metavar="MODEL", help="[default: DATA's name with .model.npz]"),
    ] = None,
    solver: Annotated[SolverName, Option(help="The method.")] = Method.solver,
    cost: Annotated[float, Option("-C", help="Weight of the summed loss.")] = Objective.C,
    loss: Annotated[
        LossName | None,
        Option(help=f"[default: {Objective.loss}, unless another flag calls for a loss]"),
    ] = None,
    p: Annotated[
        float | None,
        Option("--p", help=f"Exponent of the lp loss, 1 to 2.  [default: {Objective.DEFAULT_P}]"),
    ] = None,
    huber_width: Annotated[
        float | None,
        Option(help=f"Half-width of the huber loss.  [default: {Objective.DEFAULT_HUBER_WIDTH}]"),
    ] = None,
    intercept: Annotated[Intercept, Option(help="How b is treated.")] = Objective.intercept,
    positive: Annotated[
        str | None, Option(metavar="LABEL[,LABEL]", help="Train these classes against the rest.")
    ] = None,
    class_weight: Annotated[
        str | None, Option(metavar="balanced|LABEL=W,...", help="Weights of the classes.")
    ] = None,
    multiclass: Annotated[
        Multiclass, Option(help="Each class against the rest, or all in one problem.")
    ] = Objective.multiclass,
    cost_matrix: Annotated[
        Path | None,
        Option(metavar="FILE", help="crammer-singer: what each mistake costs, a row a true class."),
    ] = None,
    rescale: Annotated[
        Rescale, Option(help="crammer-singer: what those costs multiply.")
    ] = Objective.rescale,
    scale: Annotated[
        Scale, Option(help="Train on columns divided by their largest magnitude.")
    ] = Objective.scale,
    kernel: Annotated[KernelName, Option(help="The kernel.")] = Objective.kernel,
    gamma: Annotated[
        str | None,
        Option(
            metavar="NUMBER|scale|auto", help="Kernels: γ, as in scikit-learn.  [default: scale]"
        ),
    ] = None,
    degree: Annotated[
        int | None, Option(help=f"poly: the exponent.  [default: {Objective.DEFAULT_DEGREE}]")
    ] = None,
    coef0: Annotated[float | None, Option(help="poly: the constant term.  [default: 0]")] = None,
    kernel_method: Annotated[
        KernelMethod, Option(help="How an exact kernel model is found.")
    ] = Method.kernel_method,
    centers: Annotated[
        int | None, Option(metavar="N", help="Kernels: expand on N sampled rows, not on all.")
    ] = None,
    warm_start: Annotated[
        Path | None, Option(metavar="MODEL", help="Start from this model's weights.")
    ] = None,
    validate: Annotated[
        str | None,
        Option(metavar="DATA|FRACTION", help="Follow metrics on this data, or on held-out rows."),
    ] = None,
    tol: Annotated[float, Option(help="Stop at this relative duality gap.")] = Limits.tol,
    max_passes: Annotated[float | None, Option(help="Stop after this many passes.")] = None,
    max_time: Annotated[float | None, Option(metavar="SECONDS", help="Stop after this.")] = None,
    seed: Annotated[int, Option(help="Seed of permutations and of held-out rows.")] = Method.seed,
    alm_step: Annotated[AlmStep, Option(help="How alm updates w.")] = Method.alm_step,
    dcd_order: Annotated[DcdOrder, Option(help="How dcd visits rows.")] = Method.dcd_order,
    no_shrinking: Annotated[
        bool, Option("--no-shrinking", help="dcd and hyperpass use no working set.")
    ] = False,
    batch_size: Annotated[int, Option(help="Rows in a step of pegasos.")] = Method.batch_size,
    wd_order: Annotated[
        int, Option(metavar="K", help="DNA: the longest k-mer counted at each position, up to 8.")
    ] = Kmers.wd_order,
    wd_weights: Annotated[
        int, Option(metavar="D", help="DNA: k-mers weigh in proportion to D + 1 - k.")
    ] = Kmers.wd_weights,
    spectrum: Annotated[
        str | None,
        Option(
            metavar="RANGES", help="DNA: also count k-mers anywhere in these, like 1-59,62-141."
        ),
    ] = None,
    spectrum_order: Annotated[
        int, Option(metavar="K", help="DNA: the longest k-mer of a spectrum, up to 8.")
    ] = Kmers.spectrum_order,
    resume: Annotated[bool, Option("--resume", help="Continue an earlier run, if any.")] = False,
    restart: Annotated[bool, Option("--restart", help="Discard an unfinished run.")] = False,
    checkpoint: Annotated[
        Path | None, Option(metavar="DIR", help="[default: MODEL's name with .checkpoint]")
    ] = None,
    checkpoint_every: Annotated[
        float, Option(metavar="SECONDS", help="Time between checkpoints; 0 is every step.")
    ] = Limits.checkpoint_every,
    keep_checkpoint: Annotated[
        bool, Option("--keep-checkpoint", help="Keep the checkpoint of a converged run.")
    ] = False,
    dashboard: Annotated[
        str | None,
        Option(metavar="[HOST:]PORT", help="Show the run live, on 127.0.0.1 unless HOST is given."),
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    memory: Memory = None,
    threads: Threads = None,
    scratch: Scratch = None,
    quiet: Quiet = False,
    json: Json = False,
    on_error: Skipping = InputOptions.on_error,
    hash_bits: HashBits = None,
    absent: Absent = None,
    **input_flags: Any,
) -> None:
    """Train a model, and prove how near it is to the optimum."""
    flags = dict(locals())
    with running(quiet) as listener:
        arguments = arguments_of(flags | flags.pop("input_flags"))
        result = streamsvm.train(**arguments, listener=listener)
    report(result.summary() | {"model": str(arguments["output"])}, json)
    if not result.converged:
        leave(STOPPED, advice(result.stop_reason, result.largest_gap, tol, solver))


def arguments_of(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The library's, from the flags of `train`."""
    own = "cost", "no_shrinking", "quiet", "json"
    return {name: value for name, value in flags.items() if name not in own} | {
        "C": flags["cost"],
        "shrinking": not flags["no_shrinking"],
        "validate": _fraction_or_path(flags["validate"]),
        "output": flags["output"] or model_path([flags["data"]]),
    }


def plot(
    model: Annotated[Path, Argument(help="A model or a checkpoint.")],
    output: Annotated[
        Path | None,
        Option(
            "-o",
            "--output",
            metavar="FILE",
            help="A .png, .svg or .pdf.  [default: MODEL's name with .png]",
        ),
    ] = None,
    quiet: Quiet = False,
    json: Json = False,
) -> None:
    """Draw the objective, bound and gap against passes and time."""
    with running(quiet, progress=False):
        output = output or Path(f"{str(model).removesuffix('.npz')}.png")
        streamsvm.plot(model, output)
    report({"output": str(output)}, json)


def _fraction_or_path(text: str | None) -> float | str | None:
    with suppress(ValueError):
        return None if text is None else float(text)
    return text


def advice(stop_reason: str, gap: float, tol: float, solver: SolverName) -> str:
    cause, remedy = "Stalled", "For another method, try --resume --solver auto"
    if stop_reason != "stalled":
        limit = "--" + stop_reason.replace("_", "-")
        cause, remedy = f"Stopped by {limit}", f"Raise {limit} and pass --resume to continue"
    elif solver == "auto":
        remedy = "Try a larger --tol. A smaller -C or --scale would pose an easier problem"
    return (
        f"{cause} at a gap of {gap:.2e}, above --tol {tol:g}. "
        f"The best model and a checkpoint are written. {remedy}."
    )
