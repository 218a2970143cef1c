import re
from contextlib import nullcontext

import pytest

import pacbayes_pymc as pb
from examples.manual import BLOCK, PAGES, ROOT, run

# Pages that show a wrong model on purpose, with the warning that they speak of.
WARNINGS = {"case-counts": "counts vary more"}


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_code_runs_and_draws_the_figures_that_the_page_shows(page, tmp_path):
    before = page.read_text(encoding="utf-8")
    expected = WARNINGS.get(page.stem)
    with pytest.warns(pb.PacBayesWarning, match=expected) if expected else nullcontext():
        after, drawn = run(page, tmp_path)
    assert drawn == re.findall(r"figures/([\w-]+\.png)", before)
    # Last digits differ between machines, so only the presence of each output is compared.
    printing = [[bool(output) for _, output in BLOCK.findall(text)] for text in (before, after)]
    assert printing[0] == printing[1]


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_reference_lists_every_public_name():
    listed = re.findall(
        r"^::: .*\.(\w+)$", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), re.M
    )
    assert sorted(listed) == sorted(pb.__all__)
