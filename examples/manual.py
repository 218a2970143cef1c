"""Run the code in the README and the manual, and redraw the manual's figures."""

import contextlib
import re
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

ROOT = Path(__file__).resolve().parents[1]


def code_of(page: Path) -> list[str]:
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if code_of(page)]


def run(page: Path, figures: Path) -> list[str]:
    """Run a page's code in an empty folder; return the names of the figures that it drew."""
    scope: dict[str, object] = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for block in code_of(page):
            exec(compile(block, page.name, "exec"), scope)
    names = [f"{page.stem}-{place + 1}.png" for place in range(len(plt.get_fignums()))]
    for name, number in zip(names, plt.get_fignums(), strict=True):
        plt.figure(number).savefig(figures / name, dpi=80)
    plt.close("all")
    return names


if __name__ == "__main__":
    plt.switch_backend("Agg")
    for page in PAGES:
        if not sys.argv[1:] or page.stem in sys.argv[1:]:
            run(page, ROOT / "docs" / "figures")
