"""Every Python example in the docs runs as it is written."""

import re
from pathlib import Path

import pytest

import streamsvm
from tests.support.clusters import PLAIN
from tests.support.data import libsvm_text, synthetic
from tools.loopback import Loopback

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("formats/*.md")])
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


def test_every_link_between_pages_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name} links to {path}"
            assert not anchor or anchor in anchors(target), f"{page.name} links to {path}#{anchor}"
