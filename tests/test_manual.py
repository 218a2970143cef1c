"""The code in the README and the manual runs, and prints what they show."""

import re
from contextlib import nullcontext

import pymc as pm
import pytest

import pacbayes_pymc as pb
from examples.manual import PAGES, ROOT, run
from tests.helpers.printed import other_draws, outdated, outputs

# Pages that show a wrong model on purpose, with the warning that they speak of.
WARNINGS = {"case-counts": "counts vary more"}
PAGE = """```python
import pacbayes_pymc as pb
from tests.helpers.models import QUICK, curve_data

fit = pb.bma("y ~ x", curve_data(100), **QUICK)
print(f"{fit.risk():.5f} on 100 rows. It beats guessing: {fit.certificate.informative}")
```
"""


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_shows_what_its_code_prints_and_draws(page, tmp_path):
    before = page.read_text(encoding="utf-8")
    expected = WARNINGS.get(page.stem)
    with pytest.warns(pb.PacBayesWarning, match=expected) if expected else nullcontext():
        after, drawn = run(page, tmp_path)
    assert drawn == re.findall(r"figures/([\w-]+\.png)", before)
    assert list(map(bool, outputs(before))) == list(map(bool, outputs(after)))
    if not pm.__version__.startswith("5."):  # the manual shows the tables of ArviZ 1
        found = outdated(page, after, tmp_path)
        assert not found, "\n".join([f"Run python examples/manual.py {page.stem}", *found])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", ""),
        (r"0\.\d{5}", lambda risk: f"{1.1 * float(risk[0]):.5f}"),
        ("100 rows", "102 rows"),
        ("True", "False"),
        (" guessing", ""),
        ("True", "True for now"),
    ],
    ids=["unchanged", "stale estimate", "stale count", "other word", "word lost", "words added"],
)
def test_another_run_passes_for_the_output_and_an_outdated_one_does_not(old, new, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(PAGE, encoding="utf-8")
    here = run(page, tmp_path)[0]
    with other_draws(0):
        (elsewhere,) = outputs(run(page, tmp_path)[0])
    assert [elsewhere] != outputs(here)
    page.write_text(f"{PAGE}\n```text\n{re.sub(old, new, elsewhere)}```\n", encoding="utf-8")
    assert bool(outdated(page, here, tmp_path)) == bool(old)


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


def test_the_reference_lists_every_public_name():
    listed = re.findall(
        r"^::: .*\.(\w+)$", (ROOT / "docs" / "api.md").read_text(encoding="utf-8"), re.M
    )
    assert sorted(listed) == sorted(pb.__all__)
