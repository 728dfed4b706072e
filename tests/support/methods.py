"""Every way to train, in one list, so that a new one meets all the tests that run over it."""

METHODS = {
    "dcd": {"solver": "dcd"},
    "dcd-cyclic": {"solver": "dcd", "dcd_order": "cyclic"},
    "dcd-no-shrinking": {"solver": "dcd", "shrinking": False},
    "alm": {"solver": "alm"},
    "alm-gradient": {"solver": "alm", "alm_step": "gradient"},
    "alm-exact": {"solver": "alm", "alm_step": "exact"},
    "alm-newton": {"solver": "alm", "alm_step": "newton"},
}

LOSSES = {"dcd": ("hinge", "squared-hinge"), "alm": ("hinge", "squared-hinge", "lp")}
INTERCEPTS = ("penalized", "free", "none")


def problems_of(method):
    """The pairs of loss and intercept that a method takes."""
    losses = LOSSES[METHODS[method]["solver"]]
    return [(loss, intercept) for loss in losses for intercept in INTERCEPTS]


def flags(method):
    words = []
    for name, value in METHODS[method].items():
        flag = name.replace("_", "-")
        words += [f"--no-{flag}"] if value is False else [f"--{flag}", str(value)]
    return words
