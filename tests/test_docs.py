"""The examples in the docs run as they are written, and print what the pages show."""

import re
from pathlib import Path

import pytest

import streamsvm
from tests.support import transcripts
from tests.support.clusters import PLAIN
from tests.support.data import libsvm_text, synthetic
from tools.loopback import Loopback

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("formats/*.md")])
GUIDES = sorted(ROOT.glob("docs/guides/*.md"))
EXAMPLES = {
    f"{page.relative_to(ROOT)}:{text[: found.start()].count(chr(10)) + 1}": found[1]
    for page in PAGES
    for text in [page.read_text()]
    for found in re.finditer(r"(?ms)^```python\n(.*?)^```", text)
}


@pytest.fixture
def names(request, tmp_path_factory):
    """Write the files that an example may open, and return the names that it takes as given."""
    example, (X, y) = EXAMPLES[request.node.callspec.params["place"]], synthetic()
    for name in ("data.libsvm", "test.libsvm"):
        Path(name).write_text(libsvm_text(X, y))
    for store in re.findall(r'"(\w+\.(?:zarr|h5))"', example):
        if f', "{store}")' not in example and not Path(store).exists():
            streamsvm.convert("data.libsvm", store)
    given = {"X": X.toarray(), "y": y, "model": streamsvm.train("data.libsvm").model}
    if "client" not in example:
        yield given
        return
    with Loopback(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_workers(1, *PLAIN)
        yield given | {"client": cluster.client}


@pytest.mark.parametrize("place", EXAMPLES)
def test_an_example_runs(place, names):
    exec(compile(EXAMPLES[place], place, "exec"), names)


def test_every_page_with_python_has_its_examples_found():
    marks = sum(len(re.findall(r"```py", page.read_text())) for page in PAGES)
    assert marks == len(EXAMPLES) > 0


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guides_commands_print_what_it_shows(guide):
    """If an output has changed, `tests.support.transcripts` tells how to renew the page."""
    page = guide.read_text()
    assert len(transcripts.commands_of(page)) == len(re.findall(r"(?m)^\s*\$ ", page)) > 0
    assert transcripts.replay(page) == page


def test_a_wrong_line_in_a_guide_is_found():
    page = (ROOT / "docs/guides/peaks.md").read_text().split("## Measure")[0]
    wrong = re.sub(r"(?m)^(objective +)", r"\g<1>1", page)
    mended = transcripts.replay(wrong)
    assert mended != wrong
    assert re.search(r"(?m)^objective .*", wrong)[0] not in mended


@pytest.mark.parametrize(
    ("shown", "is_true"),
    [
        ("rows 1,000|auroc 0.9127|seconds 2.5|class a 40 as a", True),
        ("rows   1,000|auroc 0.9131|seconds 71|class a 41 as a", True),
        ("...|auroc 0.9127|...", True),
        ("...|auprc 0.9127|...", False),
        ("...|auroc 0.93|...", False),
        ("...|auroc -0.9127|...", False),
        ("rows 1,001|...", False),
        ("...|class a 45 as a", False),
        ("...|auroc 0.9127|rows 1,000|...", False),
        ("rows 1,000|auroc 0.9127", False),
        ("...|class a 40 as a|class b 3 as a", False),
    ],
)
def test_shown_output_may_differ_only_by_rounding_and_time(shown, is_true):
    real = ["rows 1,000", "auroc 0.9127", "seconds 2.5", "class a 40 as a"]
    assert transcripts.matches(shown.split("|"), real) == is_true


def test_the_quick_start_shows_the_commands_of_its_script():
    steps = re.findall(r"(?m)^step '(.*)'$", (ROOT / "examples/quickstart.sh").read_text())
    assert transcripts.commands_of((ROOT / "docs/quickstart.md").read_text()) == steps
    assert any(step.startswith("kill -9") for step in steps)


def test_every_link_between_pages_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in PAGES + GUIDES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"
