"""The page for a colleague: whole, safe, and without rows."""

import base64
import re
from html.parser import HTMLParser
from xml.etree import ElementTree as ET

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest

import pacbayes_pymc as pb
from tests.helpers.formulas import table
from tests.helpers.models import QUICK, tolerate_warnings

pytestmark = tolerate_warnings
ODD = '<script>alert("$x$ & 剂量")</script>'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.links = set(), "", []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    @property
    def drawn(self):
        images = (base64.b64decode(own.partition(",")[2]) for own in self.links)
        return " ".join("".join(ET.fromstring(own).itertext()) for own in images)


def reported(fit, folder, *arguments, **options):
    fit.report(folder / "analysis.html", *arguments, **options)
    return Page((folder / "analysis.html").read_text(encoding="utf-8"))


def data_hash(page):
    return re.search(r"[0-9a-f]{64}", page.text)[0]


def test_it_has_every_part_and_names_stay_text(tmp_path):
    data = table(80).rename(columns={"x0": ODD})
    fit = pb.fit({ODD: "y ~ .", "small": f"y ~ `{ODD}`"}, data, **QUICK | {"random_seed": 4711})
    figures = plt.get_fignums()
    page = reported(fit, tmp_path, {ODD: fit.effect(ODD)}, question=f"Does {ODD} help?")
    assert plt.get_fignums() == figures
    assert "script" not in page.tags
    assert all(own.startswith("data:image/svg+xml") for own in page.links)
    assert len(page.links) == 5
    assert ODD in page.drawn
    mean = fit.effect(ODD).table.loc["average", "mean"]
    for part in (f"Does {ODD} help?", f"{mean:.4g}", "Seed: 4711", pm.__version__, "mixing"):
        assert part in page.text
    assert " ".join(repr(fit.certificate).split()[:25]) in page.text
    for shown in (fit, fit.effect(ODD)):
        notebook = Page(shown._repr_html_())
        assert "table" in notebook.tags
        assert not {"script", "pre"} & notebook.tags
        assert "pre-wrap" not in shown._repr_html_()


def test_what_the_diagnostics_quote_of_rows_is_kept_back(tmp_path):
    data = table(80).set_axis([f"patient {k}" for k in range(80)])
    data.loc["patient 17", "y"] = 987654
    fit = pb.bma("y ~ x0", data, **QUICK)
    assert "patient 17" in " ".join(str(fit).split())
    assert "987654" in str(fit)
    page = reported(fit, tmp_path)
    assert "Extreme outliers among the responses, drag" not in page.text
    assert "Surprising rows dominate the fit" in page.text
    assert not re.search("patient|987654", page.text + page.drawn)


def test_the_hash_follows_the_values_that_are_read(tmp_path):
    data = table(30)
    fit = pb.bma("y ~ x0 + x1", data, **QUICK)
    fit.save(tmp_path / "fit.nc")
    changed = data.assign(x1=np.r_[9.0, data["x1"][1:]])
    others = [pb.bma("y ~ x1 + x0", own, **QUICK) for own in (data.assign(x2=0), changed)]
    fits = [fit, pb.load(tmp_path / "fit.nc"), *others]
    first, *hashes = (data_hash(reported(own, tmp_path)) for own in fits)
    assert [own == first for own in hashes] == [True, True, False]


def test_bad_estimates_are_refused_and_leave_no_file(tmp_path):
    data = table(30).assign(case=np.arange(30))
    fit, other = (pb.bma("y ~ x0 + case", data, **QUICK) for _ in range(2))
    for estimate, message in [
        (other.estimate("x0"), "another fit"),
        (fit.effect("x0", by="case"), "holds no rows"),
        ("x9", "No class has 'x9'"),
    ]:
        with pytest.raises(pb.PacBayesError, match=message):
            fit.report(tmp_path / "analysis.html", estimate)
    assert not list(tmp_path.iterdir())
