"""Headings with tables or paragraphs, as text and as HTML."""

import textwrap
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pacbayes_pymc.certificates.prose import paragraphs_html, paragraphs_text, tagged, wrapped

Format = Callable[[float], str]


def table_html(table: pd.DataFrame, number: Format) -> str:
    """Return a table that scrolls sideways on a narrow screen."""
    with pd.option_context("display.max_colwidth", None):
        html = table.to_html(float_format=number, na_rep="n/a", border=0, index_names=False)
    return f'<div style="overflow-x: auto">{html}</div>'


def in_notebook(html: str) -> str:
    """A dollar sign in a name is no formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'


@dataclass(frozen=True, eq=False)
class Section:
    """A heading with a table or with paragraphs, and perhaps a note on how to read it."""

    heading: str
    body: pd.DataFrame | list[str]
    note: str = ""
    number: Format = "{:.3f}".format

    def text(self) -> str:
        """Return the body and the note."""
        if isinstance(self.body, list):
            body = paragraphs_text(self.body)
        else:
            table = self.body.apply(_rounded_up)
            body = table.to_string(float_format=self.number, na_rep="n/a", index_names=False)
        return "\n".join([body, *map(wrapped, self.note.splitlines())])

    def html(self, tag: str = "h4") -> str:
        """Return all of it, with the heading in this element."""
        if isinstance(self.body, list):
            body = paragraphs_html(self.body)
        else:
            body = table_html(self.body.apply(_rounded_up), self.number)
        return "\n".join([tagged(tag, self.heading), body, paragraphs_html(self.note.splitlines())])


class Summary(str):
    """Text that shows itself without quotes, and as HTML in a notebook."""

    _html: str = ""
    __slots__ = ("__dict__",)

    @classmethod
    def of(cls, title: str, sections: list[Section]) -> "Summary":
        """Lay out a title and its sections."""
        texts = [f"{own.heading}\n{textwrap.indent(own.text(), '  ')}" for own in sections]
        summary = cls("\n\n".join([wrapped(title), *texts]))
        summary._html = "\n".join([tagged("p", title), *(own.html() for own in sections)])
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return in_notebook(self._html)


def _rounded_up(column: pd.Series) -> pd.Series:
    """Only what is exact shows an error of 0.000."""
    return np.ceil(1000 * column) / 1000 if str(column.name).startswith("±") else column
