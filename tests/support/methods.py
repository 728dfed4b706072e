"""Every way to train, in one list, so that a new one meets all the tests that run over it."""

_WAYS = {
    "auto": {"solver": "auto"},
    "dcd": {"solver": "dcd"},
    "dcd-cyclic": {"solver": "dcd", "dcd_order": "cyclic"},
    "dcd-online": {"solver": "dcd", "dcd_order": "online"},
    "dcd-no-shrinking": {"solver": "dcd", "shrinking": False},
    "alm": {"solver": "alm"},
    "alm-gradient": {"solver": "alm", "alm_step": "gradient"},
    "alm-exact": {"solver": "alm", "alm_step": "exact"},
    "alm-newton": {"solver": "alm", "alm_step": "newton"},
    "newton": {"solver": "newton"},
    "lbfgs": {"solver": "lbfgs", "loss": "squared-hinge"},
    "barrier": {"solver": "barrier"},
    "ocas": {"solver": "ocas"},
    "cpa": {"solver": "cpa"},
    "hyperpass": {"solver": "hyperpass"},
    "hyperpass-no-shrinking": {"solver": "hyperpass", "shrinking": False},
    "pegasos": {"solver": "pegasos"},
}

# Each has the hinge if it takes that. A test may replace the loss.
METHODS = {name: {"loss": "hinge"} | options for name, options in _WAYS.items()}
# A slow test runs over these, and leaves the others to the long series.
MAIN_METHODS = "auto", "dcd", "alm", "newton", "lbfgs", "ocas"
# The solvers that take every intercept. The others take the hinge, and no free intercept.
LOSSES = {
    "auto": ("hinge", "squared-hinge", "lp", "huber", "logistic"),
    "barrier": ("hinge", "squared-hinge", "lp", "huber", "logistic"),
    "dcd": ("hinge", "squared-hinge", "logistic"),
    "alm": ("hinge", "squared-hinge", "lp"),
    "newton": ("hinge", "squared-hinge", "huber", "logistic"),
    "lbfgs": ("squared-hinge", "huber", "logistic"),
}


def loss_of(method):
    """The method's loss, as a keyword of the reference solvers."""
    return {"loss": METHODS[method]["loss"]}


def problems_of(method):
    """The pairs of loss and intercept that a method takes."""
    if (losses := LOSSES.get(METHODS[method]["solver"])) is None:
        return [("hinge", "penalized"), ("hinge", "none")]
    return [(loss, intercept) for loss in losses for intercept in ("penalized", "free", "none")]


def reach(method, tol=1e-3):
    """A tolerance that the method can be held to. Pegasos's gap falls only as 1/epochs."""
    return max(tol, 0.05) if method == "pegasos" else tol


def flags(method):
    words = []
    for name, value in METHODS[method].items():
        flag = name.replace("_", "-")
        words += [f"--no-{flag}"] if value is False else [f"--{flag}", str(value)]
    return words
