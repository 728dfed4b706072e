from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import image
from matplotlib.figure import Figure
from sklearn import metrics

import streamsvm
from tests.support.commands import command
from tests.support.data import libsvm_text, synthetic

X, Y = synthetic()


@pytest.fixture
def figures(monkeypatch):
    saved, save = [], Figure.savefig

    def keep(figure, *arguments, **options):
        saved.append(figure)
        save(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", keep)
    return saved


@pytest.fixture
def stopped():
    return streamsvm.train((X, Y), solver="ocas", max_passes=21, output="$m^$.npz")


@pytest.mark.parametrize("source", ["$m^$.npz", "$m^$.checkpoint"])
def test_convergence_is_the_history(stopped, source, figures):
    outcome = command("plot", source, "--json")
    assert image.imread(outcome.json["output"]).std() > 0
    lines = [[line.get_xydata() for line in axes.lines] for axes in figures[0].axes]
    for (x, y), line in {
        ("passes", "objective"): lines[0][0],
        ("passes", "lower_bound"): lines[0][1],
        ("passes", "gap"): lines[2][0],
        ("seconds", "gap"): lines[3][0],
    }.items():
        assert line.tolist() == [[entry[x], entry[y]] for entry in stopped.history]


def test_curves_are_scikit_learns(stopped, figures):
    found = streamsvm.evaluate(stopped.model, (X, Y), plot="curves.svg")
    scores, [roc, precision] = stopped.model.decision_function(X), figures[0].axes
    false_alarms, recall, _ = metrics.roc_curve(Y, scores, drop_intermediate=False)
    assert roc.lines[0].get_xydata() == pytest.approx(np.c_[false_alarms, recall])
    exact, _, _ = metrics.precision_recall_curve(Y, scores)
    assert precision.lines[0].get_ydata()[1:] == pytest.approx(exact[-2::-1])
    assert precision.get_title() == f"auPRC {found.auprc:.4f}"
    assert "<svg" in Path("curves.svg").read_text()


def test_curves_are_of_the_positive_class(figures):
    words = np.where(Y > 0, "good", "bad")
    model = streamsvm.train((X, words)).model
    streamsvm.evaluate(model, (X, words), plot="curves.svg")
    exact, _, _ = metrics.precision_recall_curve(Y < 0, -model.decision_function(X))
    curve, chance = figures[0].axes[1].lines
    assert curve.get_ydata()[1:] == pytest.approx(exact[-2::-1])
    assert chance.get_ydata()[0] == np.mean(Y < 0)
    assert "class bad as positive" in figures[0].get_suptitle()


@pytest.mark.parametrize(("name", "shown"), [("a\x1b[1m", r"a\x1b[1m"), ("\udcff", r"\udcff")])
def test_any_file_name_makes_a_sound_svg(stopped, name, shown, figures):
    Path(name).write_text(libsvm_text(X, Y))
    streamsvm.evaluate(stopped.model, name, plot="curves.svg")
    Path(name).unlink()
    stopped.model.save(name)
    streamsvm.plot(name, "run.svg")
    for path, figure in zip(("curves.svg", "run.svg"), figures, strict=True):
        assert ElementTree.parse(path).getroot().tag.endswith("svg")
        assert shown in figure.get_suptitle()


def test_curves_of_one_class_say_so(stopped, figures):
    Path("negative.libsvm").write_text(libsvm_text(X[Y < 0], Y[Y < 0]))
    assert command("evaluate", "$m^$.npz", "negative.libsvm", "--plot", "c.pdf").code == 0
    assert "a class is missing" in figures[0].axes[0].get_title()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("plot", "$m^$.npz", "-o", "out.doc"), "must end in .png, .svg, .pdf or .html"),
        (("plot", "absent.npz"), "no such model"),
        (("plot", "folder"), "neither a model nor a checkpoint"),
        (("evaluate", "$m^$.npz", "absent", "--plot", "nowhere/c.png"), "does not exist"),
    ],
)
def test_refusals(stopped, words, message):
    Path("folder").mkdir()
    outcome = command(*words)
    assert (outcome.code, message in outcome.err) == (2, True)
