"""Every option is declared once in this package, with its default, its help and its check.

    declaration.py   how an option is declared, and how a function gets its signature from that
    inputs.py        how data is read and stored
    objective.py     what is minimised
    running.py       how, for how long and where
    calls.py         which options each command takes

Field names follow the flags. Nothing here imports numpy, so that `--help` is quick.
"""

from streamsvm.options.calls import (
    ConvertCall,
    EvaluateCall,
    ExportCall,
    PredictCall,
    ScoringCall,
    TrainCall,
    TuneCall,
)
from streamsvm.options.declaration import changed_flags, flag, takes
from streamsvm.options.inputs import (
    MOST_HASH_BITS,
    Column,
    Conversion,
    DecimalMark,
    InputFormat,
    InputOptions,
    Missing,
    ValueType,
)
from streamsvm.options.objective import (
    GAMMA_RULES,
    MAX_WEIGHT,
    Intercept,
    Kernel,
    Kmers,
    Label,
    LossName,
    Multiclass,
    Objective,
    format_ranges,
)
from streamsvm.options.running import (
    DcdOrder,
    Limits,
    Method,
    Metric,
    Placement,
    Saving,
    Selection,
    SolverName,
)

__all__ = [
    "GAMMA_RULES",
    "MAX_WEIGHT",
    "MOST_HASH_BITS",
    "Column",
    "Conversion",
    "ConvertCall",
    "DcdOrder",
    "DecimalMark",
    "EvaluateCall",
    "ExportCall",
    "InputFormat",
    "InputOptions",
    "Intercept",
    "Kernel",
    "Kmers",
    "Label",
    "Limits",
    "LossName",
    "Method",
    "Metric",
    "Missing",
    "Multiclass",
    "Objective",
    "Placement",
    "PredictCall",
    "Saving",
    "ScoringCall",
    "Selection",
    "SolverName",
    "TrainCall",
    "TuneCall",
    "ValueType",
    "changed_flags",
    "flag",
    "format_ranges",
    "takes",
]
