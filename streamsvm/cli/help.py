"""This lays out `--help`: examples first, then the everyday flags, then the others by topic."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence

import click

from streamsvm.options import inputs, objective, running

Row = tuple[str, str]  # how a flag or an argument is written, and what it does

MAIN_JOB = "convert data.libsvm data.zarr", "train data.zarr --memory 512MB --resume"
EXAMPLES = {
    "convert": (MAIN_JOB[0], "convert sales.csv sales.zarr --label sold --drop id"),
    "train": (MAIN_JOB[1], "train sales.csv --label sold --drop id --loss logistic -o sales.npz"),
    "predict": (
        "predict data.model.npz test.libsvm -o labels.txt",
        "predict sales.npz new.csv --keep id --probabilities",
    ),
    "evaluate": ("evaluate data.model.npz test.libsvm --plot curves.png",),
    "explain": ("explain sales.npz --top 10",),
    "tune": ("tune data.zarr -C 0.01,0.1,1,10 --metric accuracy -o best.npz",),
    "info": ("info data.zarr", "info data.model.npz"),
    "verify": ("verify data.zarr",),
    "export": ("export data.zarr rows.libsvm", "export data.model.npz liblinear.txt"),
    "plot": ("plot data.model.npz -o convergence.png", "plot data.model.npz -o report.html"),
}

_EVERYDAY = {
    "convert": "label drop text missing memory resume append overwrite",
    "train": "output C loss label memory tol resume dashboard",
    "predict": "output scores probabilities top keep",
    "evaluate": "plot positive json",
    "explain": "top classes plot output",
    "tune": "output C folds metric loss label memory resume dashboard",
}

# A flag belongs to the topic that names it, or else to that of the class that declares it.
# Topics are shown in this order.
TOPICS: dict[str, tuple[type | str, ...]] = {
    "Choosing among settings": (running.Selection,),
    "The store": (inputs.Storing, "allow_repeat", "disk_check"),
    "Loss and penalty": (objective.ObjectiveOptions,),
    "Classes": (objective.ClassCosts, "multiclass", "rescale", "positive"),
    "Scaling": ("scale", "normalize"),
    "Stopping and validation": (running.Limits, "validate"),
    "Saving and resuming": (running.Saving, "warm_start"),
    "Labels and row weights": (
        inputs.Labelling,
        *("label", "label_type", "label_file", "multilabel", "label_separator"),
        *("weight", "weight_file"),
    ),
    "Columns": (inputs.Coding, inputs.Matching, "drop", "hash_bits"),
    "Reading files": (inputs.Parsing, inputs.Ingesting),
    "Kernels": ("kernel", "gamma", "degree", "coef0", "centers", "kernel_method"),
    "DNA": (objective.Kmers,),
    "Solvers": (running.SolverChoice, running.Method),
    "Memory, threads and clusters": (running.Budget, running.Cluster),
    "Output": (running.Watching,),
}
_TOPIC_OF = {member: topic for topic, members in TOPICS.items() for member in members}
LAST_TOPIC = "Output"  # It also takes the flags that a command declares for itself.
_HELP_COLUMN = 26


def topic_of(name: str, group: type) -> str:
    """Return the topic of an option. One that a subclass declares again keeps its first topic."""
    owners = (
        it for it in reversed(group.__mro__) if name in vars(it).get("__dataclass_fields__", ())
    )
    return _TOPIC_OF.get(name) or _TOPIC_OF.get(next(owners), LAST_TOPIC)


def sections(command: str, topics: Mapping[str, str]) -> dict[str, list[str]]:
    """Sort the names of a command's options under titles. A short list needs only one title."""
    if command not in _EVERYDAY:
        return {"Options": list(topics)}
    everyday = _EVERYDAY[command].split()
    others = [name for name in topics if name not in everyday]
    by_topic = {topic: [name for name in others if topics[name] == topic] for topic in TOPICS}
    return {"Everyday options": everyday} | by_topic


def write_examples(formatter: click.HelpFormatter, title: str, examples: Iterable[str]) -> None:
    with formatter.section(title):
        for example in examples:
            formatter.write(f"  streamsvm {example}\n")  # It is not wrapped, so it can be copied.


def write_rows(formatter: click.HelpFormatter, title: str, rows: Sequence[Row]) -> None:
    """Write a section. Unlike click's, all sections line up, and no flag is split at a hyphen."""
    if not rows:
        return
    width = max(formatter.width - _HELP_COLUMN, 20)
    with formatter.section(title):
        for term, meaning in rows:
            if len(term) + 4 > _HELP_COLUMN:
                formatter.write(f"  {term}\n")
                term = ""
            for line in textwrap.wrap(meaning, width, break_on_hyphens=False):
                formatter.write(f"  {term}".ljust(_HELP_COLUMN) + f"{line}\n")
                term = ""
