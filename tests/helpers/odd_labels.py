"""Three labels of each type that a column, an index or a coordinate may have."""

import datetime as dt
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa


class Colour(Enum):
    RED = "r"
    GREEN = "g"
    BLUE = "b"


# These span the end of summer time, and so have two offsets.
BERLIN = pd.date_range("2023-10-29 00:30", periods=3, freq="h", tz="UTC").tz_convert(
    "Europe/Berlin"
)
DATES = [dt.date(2023, 1, day) for day in (1, 2, 3)]

LABELS = {
    "intervals": pd.interval_range(0.0, 3.0),
    "time intervals": pd.IntervalIndex.from_arrays(BERLIN, BERLIN + pd.Timedelta("1h"), "left"),
    "periods": pd.period_range("2023Q1", periods=3, freq="Q-MAR"),
    "dates": pd.Index(DATES),
    "clock times": pd.Index([dt.time(hour, 30) for hour in (1, 2, 3)]),
    "timedeltas": pd.timedelta_range("1h", periods=3, freq="h"),
    "berlin": BERLIN,
    "dateutil": BERLIN.tz_convert("dateutil/Asia/Tokyo"),
    "naive": pd.date_range("2023-01-01", periods=3, freq="MS", unit="s"),
    "decimals": pd.Index([Decimal("0.10"), Decimal("2.5"), Decimal(3)]),
    "fractions": pd.Index([Fraction(k, 7) for k in (1, 2, 3)]),
    "bytes": pd.Index([b"a", b"b\0", b"\xff"]),
    "uuids": pd.Index([UUID(int=k) for k in range(3)]),
    "members": pd.Index(list(Colour)),
    "tuples": pd.Index([(date, "a") for date in DATES], tupleize_cols=False),
    "mixed": pd.Index([1, "1", DATES[0]]),
    "objects": pd.Index(["a", "b/c", "é\0"], dtype=object),
    "text": pd.Index(["a", "b", "nan"]),
    "strings": pd.Index(["a", "b", "c"], dtype="string"),
    "nullable": pd.Index([1, 2, 2**62 + 1], dtype="Int64"),
    "huge": pd.Index([1, 2, 2**70]),
    "arrow strings": pd.Index(["a", "b", "c"], dtype=pd.ArrowDtype(pa.string())),
    "arrow dates": pd.Index(DATES, dtype=pd.ArrowDtype(pa.date32())),
    "categories": pd.CategoricalIndex(["b", "a", "c"], ["c", "b", "a", "unused"], ordered=True),
    "cut": pd.CategoricalIndex(pd.cut([1, 5, 9], 3)),
}
INDEXES = LABELS | {
    "multi": pd.MultiIndex.from_arrays([BERLIN, LABELS["cut"]], names=["when", ("a", 1)]),
    "one level": pd.MultiIndex.from_arrays([LABELS["periods"]]),
    "duplicates": pd.Index(["a", "a", "b"]),
    "gaps": pd.Index(["a", None, "b"]),
    "time gaps": BERLIN[:2].insert(2, pd.NaT),
}


def table_with(labels, n=36, seed=0):
    """A factor `g` with these levels, whose effects are 0, 3 and 6."""
    rng = np.random.default_rng(seed)
    codes = np.arange(n) % 3
    x = rng.normal(size=n)
    levels = pd.Index(np.asarray(labels)) if isinstance(labels, pd.CategoricalIndex) else labels
    g = pd.Categorical.from_codes(codes, levels)
    return pd.DataFrame({"x": x, "g": g, "y": x + 3 * codes + 0.3 * rng.normal(size=n)})


def survey(n=36, seed=0):
    """Factors of intervals, Periods and dates, a column of Decimals, and an index with a zone."""
    data = table_with(LABELS["intervals"], n, seed)
    return data.assign(
        x=[Decimal(f"{x:.2f}") for x in data["x"]],
        quarter=pd.Categorical.from_codes(np.arange(n) // 3 % 3, LABELS["periods"]),
        day=pd.Categorical.from_codes(np.arange(n) % 2, DATES[:2]),
    ).set_axis(pd.date_range(BERLIN[0], periods=n, freq="h"))
