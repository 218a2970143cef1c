"""Recognising numbers and dates that were read as text, and one word in two spellings."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from pacbayes_pymc.errors import PacBayesError

_NUMBER = re.compile(r"[-+−(]?[$€£¥]?\s*[-+−]?[.,]?\d[\d\s.,'’]*([eE][-+]?\d+)?\s*[-%$€£¥)]?")
_QUANTITY = re.compile(r"[-+−]?\d[\d.,]*\s*(?P<unit>[^\d\s.,+-]{1,10})")
# Grades such as "1a" and "1b", or ordinals, share a suffix less often than this.
_MOSTLY_ONE_UNIT = 0.9
_INVISIBLE = re.compile(r"[\x00\u00ad\u200b\u200e\u200f\u2060\ufeff]")
_GAP_WORDS = {"", "-", "--", ".", "?", "n/a", "#n/a", "n.a.", "na", "nan", "null"}

_YEAR = r"(1[6-9]|2[01])\d\d"
_DAY = r"(0?[1-9]|[12]\d|3[01])(st|nd|rd|th)?"
_MONTH = r"(0?[1-9]|1[0-2])"
_MONTH_NAME = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_BREAK = r"[-/., ]{0,2}"
# A parser of dates is no help here, as it also reads "1,5", "10-20" and "May" as dates.
_DATE_FORMS = (
    rf"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}",
    rf"{_DAY}[-/.] ?{_DAY}[-/.] ?({_YEAR}|\d\d)",
    rf"{_YEAR}[-/](0[1-9]|1[0-2])",
    rf"{_MONTH}[-/]{_YEAR}",
    rf"({_DAY}{_BREAK})?{_MONTH_NAME}{_BREAK}({_DAY}{_BREAK})?({_YEAR}|\d\d)",
)
_DATE = re.compile(rf"([a-z]+, )?({'|'.join(_DATE_FORMS)})(,?[ t]\d\d?:\d\d.*)?", re.IGNORECASE)


def mostly_numbers(distinct: Sequence[Any]) -> bool:
    """Whether most of these values are numbers, or text that spells one."""
    filled = _filled(distinct)
    numbers = sum(not isinstance(x, str) or bool(_NUMBER.fullmatch(x)) for x in filled)
    return numbers > len(filled) / 2


def mostly_dates(distinct: Sequence[Any]) -> bool:
    """Whether most of these values are text that spells a date."""
    filled = _filled(distinct)
    return sum(isinstance(x, str) and bool(_DATE.fullmatch(x)) for x in filled) > len(filled) / 2


def mostly_quantities(distinct: Sequence[Any]) -> bool:
    """Whether most of these values are text that spells a number with one and the same unit."""
    filled = _filled(distinct)
    matches = (_QUANTITY.fullmatch(x) for x in filled if isinstance(x, str))
    units = Counter(match["unit"] for match in matches if match)
    return max(units.values(), default=0) > _MOSTLY_ONE_UNIT * len(filled)


def parses(word: str) -> bool:
    """Whether Python reads a word as a finite number."""
    try:
        return bool(np.isfinite(float(word)))
    except ValueError:
        return False


def tidy(value: Any) -> Any:
    """Return text as it looks: with single spaces within, none around, and composed accents."""
    if not isinstance(value, str):
        return value
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", value)).split())


def folded(value: Any) -> Any:
    """Return `tidy` text without its case, its letters' widths and a full stop."""
    if not isinstance(value, str):
        return value
    return unicodedata.normalize("NFKC", tidy(value)).casefold().removesuffix(".")


def unified(distinct: Sequence[Any]) -> list[Any]:
    """Respell those of some distinct values that look like another."""
    looks = list(map(tidy, distinct))
    counts = Counter(looks)
    return [look if counts[look] > 1 else own for own, look in zip(distinct, looks, strict=True)]


def respelled(values: Iterable[Any], known: Collection[Any]) -> list[Any]:
    """Replace each value by the known one that it looks like, if any."""
    exact = set(known)
    found = list(values)
    if exact.issuperset(found):
        return found
    by_look = {tidy(own): own for own in known}
    return [own if own in exact else by_look.get(tidy(own), own) for own in found]


def check_case(name: Any, levels: Iterable[Any], known: Collection[Any] = ()) -> None:
    """Refuse a level that is another when `folded`, unless it is `known`."""
    spellings = {folded(own): own for own in known}
    exact = set(known)
    for level in (own for own in levels if own not in exact):
        other = spellings.setdefault(folded(level), level)
        if tidy(other) != tidy(level):
            raise PacBayesError(
                f"{name!r} has both {other!r} and {level!r}. If they are one level, unify them, as "
                "by .str.lower(). If they are two, say so by .astype('category')."
            )


def _filled(distinct: Sequence[Any]) -> list[Any]:
    stripped = (x.strip() if isinstance(x, str) else x for x in distinct)
    return [x for x in stripped if not (isinstance(x, str) and x.lower() in _GAP_WORDS)]
