"""The summary of a fit, as text and as HTML."""

import textwrap
from dataclasses import dataclass
from html import escape

import numpy as np
import pandas as pd

from pacbayes_pymc.certificates.certificate import wrapped


@dataclass(frozen=True, eq=False)
class Section:
    """A heading with a table or with lines of text, and perhaps a note on how to read it."""

    heading: str
    body: pd.DataFrame | str
    note: str = ""


class Summary(str):
    """Text that shows itself without quotes, and as HTML in a notebook."""

    _html: str = ""
    __slots__ = ("__dict__",)

    @classmethod
    def of(cls, title: str, sections: list[Section]) -> "Summary":
        """Lay out a title and its sections."""
        text = [wrapped(title)]
        html = [f"<p><strong>{escape(title)}</strong></p>"]
        for section in sections:
            html.append(f"<p><strong>{escape(section.heading)}</strong></p>")
            if isinstance(body := section.body, str):
                html.append(f'<p style="white-space: pre-wrap">{escape(body)}</p>')
            else:
                body = body.apply(_rounded_up)
                html.append(body.to_html(float_format=_number, na_rep="n/a"))
                body = body.to_string(float_format=_number, na_rep="n/a", index_names=False)
            if section.note:
                html.append(f"<p>{escape(section.note)}</p>")
                body += "\n" + wrapped(section.note)
            text.append(f"{section.heading}\n{textwrap.indent(body, '  ')}")
        summary = cls("\n\n".join(text))
        summary._html = "\n".join(html)
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


def bullets(lines: list[str]) -> str:
    """Wrap each line as an item of a list."""
    return "\n".join(wrapped(f"- {line}", indent="  ") for line in lines)


def _rounded_up(column: pd.Series) -> pd.Series:
    """Only what is exact shows an error of 0.000."""
    return np.ceil(1000 * column) / 1000 if str(column.name).startswith("±") else column


def _number(value: float) -> str:
    return f"{value:.3f}"
