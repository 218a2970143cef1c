"""Recognising numbers and dates that were read as text."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

_NUMBER = re.compile(r"[-+−(]?[$€£¥]?\s*[-+−]?[.,]?\d[\d\s.,'’]*([eE][-+]?\d+)?\s*[-%$€£¥)]?")
_QUANTITY = re.compile(r"[-+−]?\d[\d.,]*\s*(?P<unit>[^\d\s.,+-]{1,10})")
# Grades such as "1a" and "1b", or ordinals, share a suffix less often than this.
_MOSTLY_ONE_UNIT = 0.9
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


def _filled(distinct: Sequence[Any]) -> list[Any]:
    stripped = (x.strip() if isinstance(x, str) else x for x in distinct)
    return [x for x in stripped if not (isinstance(x, str) and x.lower() in _GAP_WORDS)]
