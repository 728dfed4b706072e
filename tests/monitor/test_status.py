"""The page, the terminal and --json tell the same, for every kind of problem and of ending."""

import html
import json
import re
import signal
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import streamsvm
from streamsvm.engine.backend import Dashboard, Deployment, Threads
from streamsvm.monitor.watching import Monitor
from streamsvm.reporting.events import Stepped
from tests.support.commands import command
from tests.support.data import libsvm_text, many_classes, synthetic

SAMPLES = Path(__file__).parents[2] / "formats/samples"
FIGURES = "objective", "lower_bound", "gap", "passes", "seconds"


@pytest.fixture(autouse=True)
def at_each_step(monkeypatch):
    """Have the page written to this folder with no server, and after each step. Return hooks."""
    hooks, tell = [], Monitor.__call__

    def deploy(_, resources):
        return nullcontext(Deployment(Threads(resources), Dashboard(Path(), "", "", "/")))

    def listen(monitor, event):
        tell(monitor, event)
        if isinstance(event, Stepped):
            monitor._update()
            for hook in hooks:
                hook(event)

    monkeypatch.setattr("streamsvm.training.run.deploy", deploy)
    monkeypatch.setattr(Monitor, "__call__", listen)
    Path("two").write_text(libsvm_text(*synthetic(rows=150)))
    Path("four").write_text(libsvm_text(*many_classes(rows=150)))
    return hooks


def status():
    return json.loads(Path("status.json").read_text())


def text_of(name):
    markup = re.sub(r"(?s)<(style|script)>.*?</\1>", "", Path(name).read_text())
    return html.unescape(" ".join(re.sub("<[^>]*>", " ", markup).split()))


@pytest.mark.parametrize(
    "line",
    [
        "train two --validate 0.2",
        "train two --solver dcd --max-passes 2",
        "train two --solver pegasos --tol 1e-9 --max-time 0",
        "train two --kernel rbf",
        "train four",
        "train four --multiclass softmax",
        "train four --loss squared-epsilon-insensitive --validate 0.2",
        f"train {SAMPLES}/v6/tags.zarr",
        f"train {SAMPLES}/v6/peaks.zarr --gapped 5,3",
        "tune four -C 0.1,1 --folds 2",
        "tune two -C 1,2,4 --p 1.5,2 --validate 0.3",
        "tune two -C 1,2 --l1-ratio 1 --folds 2 --max-passes 1",
    ],
    ids=lambda line: line.replace(f"{SAMPLES}/", ""),
)
def test_all_displays_agree(line, at_each_step):
    seen = []
    at_each_step.append(lambda step: seen.append((step, status())))
    outcome = command(*line.split(), "-o", "m.npz", "--dashboard", 0, "--json")

    for step, then in seen:
        assert (then["state"], then["figures"]["gap"]) == ("running", step.gap)
        assert 0 <= then["fraction"] < 1
    last, result = status(), outcome.json.get("final", {}) | outcome.json
    assert (last["state"], outcome.code) in (("certified", 0), ("stopped", 3))
    assert [last["figures"][key] for key in FIGURES] == [result[key] for key in FIGURES]
    assert f"pass {result['passes']:.1f}  objective {result['objective']:.7g}" in outcome.err
    assert (last["outcome"] in outcome.err) == (outcome.code == 3)
    assert last["model"] == result["model"]
    assert (last["checkpoint"] is not None) == Path("m.checkpoint").exists()
    scores = [row["score"] for row in last["trials"]["rows"]] if last["trials"] else []
    assert scores == [entry["score"] for entry in result.get("results", [])]
    certified = last["classes"]["certified"] if last["classes"] else 0
    assert certified == sum(own["gap"] <= 1e-3 for own in result.get("per_class", []))

    streamsvm.plot("m.npz", "report.html")
    assert last["outcome"] in text_of("index.html")
    for name in ("index.html", "report.html"):
        assert f"{last['state'].capitalize()} {last['outcome'].split()[0]}" in text_of(name)
        assert f"{result['objective']:.7g} lower bound {result['lower_bound']:.7g}" in text_of(name)


def test_a_resumed_search_shows_its_earlier_scores(at_each_step):
    def interrupt(_):
        if status()["activity"] == "Training setting 2 of 3":
            at_each_step.clear()
            signal.raise_signal(signal.SIGINT)

    line = "tune two -C 0.1,1,2 --l1-ratio 1 --folds 2 -o m.npz --dashboard 0 --resume"
    at_each_step.append(interrupt)
    outcome = command(*line.split())
    stopped, seen = status(), []
    assert (outcome.code, stopped["state"]) == (130, "interrupted")
    assert stopped["outcome"] in outcome.err
    assert [row["state"] for row in stopped["trials"]["rows"]] == [
        "scored",
        "unfinished",
        "not reached",
    ]

    streamsvm.plot("m.checkpoint", "report.html")
    assert f"best so far {stopped['trials']['rows'][0]['score']:.4f}" in text_of("report.html")

    at_each_step.append(lambda _: seen.append(status()))
    assert command(*line.split()).code == 0
    assert seen[0]["trials"]["rows"][0] == stopped["trials"]["rows"][0]
    assert seen[0]["fraction"] >= stopped["fraction"] > 0


def test_a_search_that_a_limit_has_ended_trains_no_further_setting(at_each_step):
    seen = []
    at_each_step.append(lambda _: seen.append(status()))
    streamsvm.tune("two", C=[1, 2, 4], l1_ratio=1, folds=2, max_passes=1, dashboard=0)
    assert seen[-1]["activity"] == "Training the chosen setting on all rows"
    assert [row["state"] for row in seen[-1]["trials"]["rows"]] == ["scored", *["not reached"] * 2]


def test_a_run_that_is_interrupted_before_it_resumes_still_has_its_checkpoint():
    def interrupt(_):
        raise KeyboardInterrupt

    options = {"solver": "cpa", "output": "m.npz", "resume": True, "checkpoint_every": 0}
    streamsvm.train("two", max_passes=4, **options)
    Path("m.checkpoint/checkpoint.json").write_text("damaged")
    with pytest.raises(KeyboardInterrupt):
        streamsvm.train("two", dashboard=0, listener=interrupt, **options)
    assert status()["figures"] is None
    assert "run the command again with --resume" in text_of("index.html")
    assert "Falling back to the one before it" in text_of("index.html")


def test_a_fault_in_a_display_does_not_end_the_run(monkeypatch):
    monkeypatch.setattr("streamsvm.monitor.page.charts_of", lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning, match="Cannot show the progress"):
        assert streamsvm.train("two", dashboard=0).converged


def test_a_failure_is_shown_without_the_data_that_its_message_quotes():
    Path("bad").write_text("1 1:1\n-1 1:secret\n")
    outcome = command("train", "bad", "--dashboard", 0)
    assert (outcome.code, status()["state"]) == (2, "failed")
    assert "secret" in outcome.err
    assert "secret" not in Path("status.json").read_text() + Path("index.html").read_text()
    assert "It has left no checkpoint" in text_of("index.html")


def test_a_run_whose_model_cannot_be_written_is_not_shown_as_certified(at_each_step):
    at_each_step.append(lambda _: Path("m").mkdir(exist_ok=True))
    assert command("train", "two", "-o", "m", "--dashboard", 0).code == 2
    assert (status()["state"], status()["model"]) == ("failed", None)


def test_classes_that_wait_for_memory_are_not_said_to_lag(at_each_step, monkeypatch):
    monkeypatch.setattr("streamsvm.training.plan.LARGEST_GROUP", 1)
    seen = []
    at_each_step.append(lambda _: seen.append(status()["classes"]))
    streamsvm.train("four", solver="ocas", tol=0.1, dashboard=0)
    assert (seen[0]["waiting"], [own["label"] for own in seen[0]["lagging"]]) == (3, ["3"])
    assert np.unique([then["certified"] for then in seen]).tolist() == [0, 1, 2, 3, 4]


def test_every_released_model_and_checkpoint_has_a_report():
    sources = [*SAMPLES.glob("*/*.npz"), *SAMPLES.glob("*/*.checkpoint")]
    for source in (it for it in sources if it.name != "imported.npz"):
        streamsvm.plot(source, "report.html")
        assert f"{command('info', source, '--json').json['objective']:.7g}" in text_of(
            "report.html"
        )
    assert len(sources) > 20


def test_a_report_on_a_table_has_its_columns_and_the_contrasts():
    Path("t.csv").write_text("colour,sold\n" + "red,yes\nblue,no\ngreen,yes\nblue,yes\n" * 9)
    streamsvm.plot(model := streamsvm.train("t.csv", label="sold").model, "report.html")
    value = next(it for it in streamsvm.explain(model, top=10).features if "contrast" in it)
    assert f"{value['name']} {value['importance']:.4g} {value['contrast']:.4g}" in text_of(
        "report.html"
    )
    assert "Labels sold Categories colour: 3" in text_of("report.html")


def test_a_report_replaces_only_a_report():
    Path("mine.html").write_text("<html>notes</html>")
    outcome = command("plot", SAMPLES / "v1/model.npz", "-o", "mine.html")
    assert (outcome.code, Path("mine.html").read_text()) == (2, "<html>notes</html>")
    assert "holds something other than a report" in outcome.err
