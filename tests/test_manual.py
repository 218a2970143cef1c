import re

import pytest

import pacbayes_pymc as pb
from examples.manual import PAGES, ROOT, run


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_code_runs_and_draws_the_figures_that_the_page_shows(page, tmp_path):
    shown = re.findall(r"figures/([\w-]+\.png)", page.read_text(encoding="utf-8"))
    assert run(page, tmp_path) == shown


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_reference_lists_every_public_name():
    listed = re.findall(
        r"^::: .*\.(\w+)$", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), re.M
    )
    assert sorted(listed) == sorted(pb.__all__)
