"""The live page and the report, in a real browser. A listener holds a run still for each look."""

import itertools
import logging
import re
import signal
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import streamsvm
from tests.support.clusters import PLAIN, ForkedLoopback
from tests.support.commands import command, forked
from tests.support.data import many_classes, synthetic
from tests.support.pages import MARKUP, address_in, slow_relay
from tools.browser import CHROMIUM, open_browser
from tools.loopback import wait_for

pytestmark = pytest.mark.skipif(
    not CHROMIUM, reason="needs Chromium: put it on PATH, or name it in CHROMIUM"
)
expect.set_options(timeout=60_000)

NARROW = {"width": 360, "height": 700}
# This script returns the names of the bars in dask's task stream.
BARS = """() => window.Bokeh?.documents[0] && [...Bokeh.documents[0].all_models]
    .filter(model => model.data?.duration).flatMap(model => [...model.data.name])"""


@pytest.fixture(scope="module")
def browser():
    with open_browser() as browser:
        yield browser


@pytest.fixture
def page(browser, caplog):
    """A page whose own script may not fail or open a dialog, and that asks no other host."""
    caplog.set_level(logging.INFO, "streamsvm")
    page, faults, requests = browser.new_page(), [], []
    page.on("pageerror", lambda error: "bokeh" in error.stack or faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog))
    page.on("request", lambda request: requests.append(request.url))
    yield page
    page.close()
    assert not faults
    assert all(url.startswith(("http://127.0.0.1:", "data:", "file:")) for url in requests)


@pytest.fixture
def store():
    return streamsvm.convert(synthetic(rows=1500), f"{MARKUP}.zarr", block_size="16KiB")


@pytest.fixture
def classes():
    X, y = many_classes(rows=900, classes=("a", MARKUP, "b\x1b[2J", "c" * 200))
    return streamsvm.convert((X, y), "classes.zarr", block_size="16KiB")


def summary(page):
    return page.locator("#summary > div:visible")


def wait_for_step(page, step):
    expect(page.locator("#seconds + small")).to_have_text(
        f"{step.solver}, iteration {step.iteration}"
    )


def gap_curve(page):
    points = page.get_attribute("#gap-chart polyline", "points")
    return [float(point.split(",")[1]) for point in points.split()]


def rows_of(page, table):
    return page.eval_on_selector_all(
        f"{table} tbody tr", "rows => rows.map(row => [...row.cells].map(it => it.innerText))"
    )


def fits(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_run_shows_its_progress_and_then_its_outcome_for_good(page, store, caplog):
    percents = []

    def look(step):
        if step.iteration == 1:
            page.goto(address_in(caplog.text) + "/streamsvm/")
            expect(page.locator("#time-left")).to_have_text("time left not known yet")
            page.click("#tasks summary")
        if step.iteration in (1, 6, 12):
            wait_for_step(page, step)
            assert page.inner_text("#gap") == f"{step.gap:.2e}"
            assert page.inner_text("#checkpoint + small") == f"iteration {step.iteration}"
            if step.gap < 0.99:
                percents.append(
                    int(re.fullmatch(r"About (\d+)% done", page.inner_text("#state"))[1])
                )
                assert percents[-1] == int(100 * np.sqrt(np.log(step.gap) / np.log(0.01)))
        if step.iteration == 12:
            stream = page.query_selector("#stream").content_frame()
            stream.wait_for_function(f"({BARS})()?.includes('line-search')", timeout=60_000)

    options = {"solver": "ocas", "tol": 0.01, "checkpoint_every": 0, "output": f"{MARKUP}.npz"}
    result = streamsvm.train(store, dashboard=0, listener=look, **options)
    assert percents[-2] < percents[-1]

    for _ in ("as it was left", "reloaded, though the server has gone"):
        expect(page.locator(".afterwards")).to_be_visible()
        expect(summary(page)).to_contain_text("proven to be within 1% of the optimum")
        assert page.inner_text("#title") == f"streamsvm train {store.path}"
        assert page.inner_text("#model") == f"{MARKUP}.npz"
        assert page.inner_text("#gap") == f"{result.gap:.2e}"
        assert (gap_curve(page), len(gap_curve(page))) == (
            sorted(gap_curve(page)),
            result.iterations,
        )
        assert not page.locator("#checkpoint").count()  # It has been removed.
        assert not page.is_visible("#stream")  # dask would put an error there.
        page.reload()
    wide = page.locator("#gap-chart polyline").bounding_box()["width"]
    page.set_viewport_size(NARROW)
    assert page.locator("#gap-chart polyline").bounding_box()["width"] < min(wide, NARROW["width"])
    assert fits(page)


def test_the_page_follows_a_run_through_ctrl_c_a_resume_and_a_limit(page, store, caplog):
    def interrupt(step):
        if step.iteration == 1:
            page.goto(address_in(caplog.text) + "/streamsvm/")
        if step.iteration == 5:
            signal.raise_signal(signal.SIGINT)
            expect(page.locator("#activity")).to_have_text("Stopping when this step ends.")

    options = {"solver": "cpa", "tol": 1e-9, "output": "m.npz", "resume": True}
    with pytest.raises(streamsvm.Interrupted):
        streamsvm.train(store, dashboard=0, listener=interrupt, **options)
    expect(summary(page)).to_contain_text("Interrupted; the checkpoint is saved in m.checkpoint")
    expect(summary(page)).to_contain_text("run the command again with --resume")
    assert page.inner_text("#checkpoint + small") == "iteration 5"
    assert command("info", "m.checkpoint", "--json").json["iterations"] == 5

    def look(step):
        if step.iteration == 7:  # The page finds the new run by itself.
            wait_for_step(page, step)
            assert len(gap_curve(page)) == 7
            assert page.inner_text("#checkpoint + small") == "iteration 5"
            assert "resumed" in page.text_content("#gap-chart")
            assert page.inner_text("#time-left").endswith("left, by --max-passes")

    port = int(address_in(caplog.text).split(":")[-1])
    result = streamsvm.train(store, dashboard=port, listener=look, max_passes=9, **options)
    expect(summary(page)).to_contain_text(f"Stopped by --max-passes at a gap of {result.gap:.2e}")
    assert page.inner_text("#model") == "m.npz"
    assert page.inner_text("#checkpoint + small") == f"iteration {result.iterations}"


def test_a_killed_run_is_said_to_be_so(page, store):
    def kill(child):
        page.goto(address_in(wait_for(Path("log").read_text)) + "/streamsvm/")
        expect(page.locator("#checkpoint + small")).to_contain_text("iteration")
        expect(page.locator("#time-left")).to_have_text(re.compile(r"\d+ min left, by --max-time"))
        child.kill()

    Path("log").touch()
    prelude = """if True:
        import logging, time
        from streamsvm.monitor.watching import Monitor
        logging.getLogger("streamsvm").addHandler(logging.FileHandler("log"))
        Monitor.__call__ = lambda *_: time.sleep(600)"""
    words = "train", store.path, "--solver", "cpa", "--checkpoint-every", 0, "--max-time", 1800
    outcome = forked(*words, "--dashboard", 0, "-q", prelude=prelude, meanwhile=kill)
    assert outcome.code == -signal.SIGKILL
    for _ in ("as it was left", "reloaded"):
        expect(summary(page)).to_contain_text("Killed")
        expect(summary(page)).to_contain_text("run the command again with --resume")
        assert not page.is_visible("#time-left")
        page.reload()


def test_classes_and_a_lost_worker_on_an_outside_scheduler(page, classes, tmp_path, caplog):
    steps = itertools.count(1)

    def look(step):
        if next(steps) == 2:
            page.goto(address_in(caplog.text) + "/streamsvm/")
            expect(page.locator("#workers")).to_have_text("2 workers")
            expect(page.locator("#classes output")).to_have_text("0 of 4 classes are certified")
            assert page.get_attribute("#dask", "href") == cluster.client.dashboard_link
            workers[1].kill()

    page.set_viewport_size(NARROW)
    options = {"solver": "cpa", "tol": 1e-9, "max_passes": 8, "checkpoint_every": 0}
    with ForkedLoopback(tmp_path / "cluster") as cluster:
        workers = cluster.add_workers(2, *PLAIN)
        result = streamsvm.train(
            classes, scheduler=cluster.address, dashboard=0, listener=look, **options
        )
    expect(summary(page)).to_contain_text("Stopped by --max-passes")
    assert "Lost the worker" in page.inner_text("#notices")
    assert page.inner_text("#workers") == "1 worker"
    worst = sorted(result.per_class, key=lambda own: -own["gap"])
    expected = [[own["class"].replace("\x1b", r"\x1b"), f"{own['gap']:.2e}"] for own in worst]
    assert rows_of(page, "#lagging") == expected
    assert fits(page)


def test_tune_in_a_narrow_window_over_a_slow_connection(page, store, caplog):
    """A reply takes 1.6 s, and the run ends much sooner than that after the last look."""
    states = []

    def look(step):
        if not states:
            slow = stack.enter_context(slow_relay(address_in(caplog.text), 0.8))
            page.goto(slow + "/streamsvm/")
        if (count := caplog.text.count("Training setting")) > len(states):
            expect(page.locator("#activity")).to_have_text(f"Training setting {count} of 3.")
            states.append([row[2] for row in rows_of(page, "#trials")])
            assert fits(page)

    page.set_viewport_size(NARROW)
    with ExitStack() as stack:
        options = {"C": [1e-3, 0.1, 10], "l1_ratio": 1, "folds": 2, "output": "m.npz"}
        tuning = streamsvm.tune(store, dashboard=0, listener=look, **options)
        expect(summary(page)).to_contain_text("Certified")
    assert states[:2] == [
        ["training", "waiting", "waiting"],
        ["best so far", "training", "waiting"],
    ]
    assert [row[1:4] for row in rows_of(page, "#trials")] == [
        [
            f"{it['C']:g}",
            "chosen" if it["C"] == tuning.best["C"] else "scored",
            f"{it['score']:.4f}",
        ]
        for it in tuning.results
    ]
    assert page.is_visible("#scores-chart .ring")


def test_a_report_needs_no_network_and_keeps_text_as_text(page):
    X, y = many_classes(rows=200, layout="dense", classes=(MARKUP, "</table>", "b"))
    names = [f"{k}{MARKUP}" for k in range(X.shape[1])]
    lines = (",".join(map(str, [*row, label])) for row, label in zip(X.toarray(), y, strict=True))
    Path("t.csv").write_text("\n".join([",".join([*names, "label"]), *lines]))
    tuning = streamsvm.tune("t.csv", C=[0.01, 1], folds=2, output=(model := f"{MARKUP}.npz"))
    assert command("plot", model, "-o", "report.html").code == 0

    page.context.set_offline(True)
    page.set_viewport_size(NARROW)
    page.goto(Path("report.html").absolute().as_uri())
    assert not page.locator("img, script, iframe").count()
    assert (page.inner_text("#state"), page.inner_text("#model")) == ("Certified", model)
    assert ["-C", f"{tuning.best['C']:g}"] in rows_of(page, "#settings")
    assert [row[2] for row in rows_of(page, "#trials")] == [
        f"{it['score']:.4f}" for it in tuning.results
    ]
    assert len(gap_curve(page)) == len(tuning.final.history)
    listed = streamsvm.explain(model, top=10).features
    assert rows_of(page, "#features") == [[it["name"], f"{it['importance']:.4g}"] for it in listed]
    assert f"For {MARKUP}" in page.inner_text("#features")
    assert fits(page)
