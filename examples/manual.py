"""Run the code in the README and the manual. Redraw their figures, and rewrite what they print.

Name pages to run only those. What a block prints goes into the `text` block that follows it.
"""

import contextlib
import io
import re
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.M | re.S)
# A progress bar's line, and the note by which PyMC names its sampler.
NOISE = re.compile(r"^.*(━|NUTS\[).*\n?", re.M)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text(encoding="utf-8"))
]


def run(page: Path, figures: Path) -> tuple[str, list[str]]:
    """Run a page's code in an empty folder; return its text with the output, and its figures."""
    scope: dict[str, object] = {}

    def with_output(block: re.Match[str]) -> str:
        with contextlib.redirect_stdout(io.StringIO()) as stream:
            exec(compile(block[1], page.name, "exec"), scope)
        lines = NOISE.sub("", stream.getvalue()).strip("\n").splitlines()
        printed = "".join(f"{line.rstrip()}\n" for line in lines)
        return f"```python\n{block[1]}```\n" + (printed and f"\n```text\n{printed}```\n")

    wide = pd.option_context("display.width", 100, "display.max_columns", 20)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), wide:
        text = BLOCK.sub(with_output, page.read_text(encoding="utf-8"))
    names = [f"{page.stem.lower()}-{place + 1}.png" for place in range(len(plt.get_fignums()))]
    for name, number in zip(names, plt.get_fignums(), strict=True):
        plt.figure(number).savefig(figures / name, dpi=80)
    plt.close("all")
    return text, names


if __name__ == "__main__":
    plt.switch_backend("Agg")
    for page in PAGES:
        if not sys.argv[1:] or page.stem in sys.argv[1:]:
            page.write_text(run(page, ROOT / "docs" / "figures")[0], encoding="utf-8")
