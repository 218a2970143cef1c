"""Paragraphs, as text and as HTML. One that begins with a dash is an item of a list."""

import textwrap
from html import escape
from itertools import groupby

# Printed text is wrapped to fit a notebook's cell and an ordinary terminal.
_WIDTH = 88
_ITEM = "- "


def wrapped(text: str) -> str:
    """Break a paragraph into lines. A name with hyphens stays whole."""
    indent = " " * len(_ITEM) * text.startswith(_ITEM)
    return textwrap.fill(text, _WIDTH, subsequent_indent=indent, break_on_hyphens=False)


def paragraphs_text(paragraphs: list[str]) -> str:
    """Return them for a terminal."""
    return "\n".join(map(wrapped, paragraphs))


def tagged(tag: str, text: str) -> str:
    """Return an element that holds some text."""
    return f"<{tag}>{escape(text)}</{tag}>"


def paragraphs_html(paragraphs: list[str]) -> str:
    """Return them for a browser, which breaks the lines itself."""
    parts = []
    for are_items, run in groupby(paragraphs, lambda own: own.startswith(_ITEM)):
        if are_items:
            parts += ["<ul>", *(tagged("li", own.removeprefix(_ITEM)) for own in run), "</ul>"]
        else:
            parts += [tagged("p", own) for own in run]
    return "\n".join(parts)
