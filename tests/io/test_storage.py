"""Values come back from a file with their types, and a failed save harms nothing."""

import datetime as dt
import errno
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pacbayes_pymc import io
from tests.helpers.odd_labels import BERLIN, INDEXES


@pytest.fixture
def reopened(tmp_path):
    def reopen(content):
        io.save(tmp_path / "values.nc", "Test", content)
        with io.opened(tmp_path / "values.nc", "Test") as found:
            return found

    return reopen


@pytest.mark.parametrize("name", INDEXES)
def test_indexes_columns_and_labels_keep_their_types(reopened, name):
    index = INDEXES[name]
    flat = index.to_flat_index()
    frame = pd.DataFrame({"own": pd.Series(flat, dtype=flat.dtype), 1: pd.Categorical(flat)})
    frame = frame.set_axis(index)
    content = [frame, frame[:0], frame["own"], pd.DataFrame([[1, 2, 3]], columns=index)]
    found = reopened([*content, flat.astype(object).tolist()])
    for place in (0, 1, 3):
        pd.testing.assert_frame_equal(found[place], content[place], check_index_type=True)
    pd.testing.assert_series_equal(found[2], frame["own"])
    assert repr(found[4]) == repr(flat.astype(object).tolist())


def test_arrays_with_gaps_and_rare_dtypes(reopened):
    dictionary = pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))
    frame = pd.DataFrame(
        {
            "whole": pd.array([2**63 + 1, None], "UInt64"),
            "real": pd.array([0.5, None], "Float32"),
            "flag": pd.array([True, None], "boolean"),
            "word": pd.array(["a", None], "string[python]"),
            "money": pd.array([Decimal("1.50"), None], pd.ArrowDtype(pa.decimal128(5, 2))),
            "coded": pd.array(["a", "b"], dictionary),
            "sparse": pd.arrays.SparseArray([0, 3]),
            "half": np.array([0.1, 2], np.float16),
            "long": np.array([1, 2], np.longdouble) / 3,
            "complex": [1j, 2],
            "span": pd.arrays.IntervalArray.from_tuples([(0, 1), None]),
            "objects": pd.Series([dt.datetime(2020, 1, 1), pd.NaT], dtype=object),
        }
    )
    arrays = [np.array([["a", "bc"]]), np.array([b"a"]), np.arange(3.0).astype(">f8"), np.array(2)]
    found, found_arrays = reopened([frame, arrays])
    pd.testing.assert_frame_equal(found, frame, check_exact=True)
    for after, before in zip(found_arrays, arrays, strict=True):
        np.testing.assert_array_equal(after, before, strict=True)


def test_single_values(reopened):
    values = [
        dt.datetime(2023, 10, 29, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
        dt.time(1, tzinfo=dt.timezone(dt.timedelta(hours=2))),
        dt.timedelta(-1, 2, 3),
        pd.Timestamp("2020-01-01 00:00:00.000000001"),
        pd.Timestamp("1500-01-01"),
        np.datetime64("2020-01"),
        np.timedelta64(3, "D"),
        frozenset({1}),
        range(1, 7, 2),
        pd.NA,
        1 + 2j,
    ]
    assert repr(reopened(values)) == repr(values)
    assert str(reopened(BERLIN).tz) == "Europe/Berlin"


def test_steps_without_a_name_are_dropped(reopened):
    days = pd.bdate_range("2023-01-02", periods=4, freq="C", holidays=["2023-01-03"])
    months = pd.date_range("2023-01-15", periods=3, freq=pd.DateOffset(months=1))
    assert [list(index) for index in reopened([days, months])] == [list(days), list(months)]


FULL_DISK = """
import os, resource, sys
import numpy as np
import pacbayes_pymc as pb
from tests.helpers.models import TINY, curve_data, polynomial

data = curve_data(30)
design = pb.SequentialDesign("y ~ x", data[["x"]], **TINY)
design.tell(data[:10])
learner = pb.OnlineGradientDescent(loss=pb.losses.ClippedSquared(3))
learner.learn_many(data[["x"]], data["y"])
fit = pb.bma("y ~ x", data, **TINY)
things = [fit, pb.MixturePrior.from_traces(fit, "y ~ x"), design, learner]
os.chdir(sys.argv[1])

def attempt(thing):
    before = repr(thing), open("old.nc", "rb").read()
    try:
        thing.save("old.nc")
    except OSError as error:
        print(error.errno, error.filename)
    assert before == (repr(thing), open("old.nc", "rb").read())
    assert os.listdir() == ["old.nc"]

unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
for thing in things:
    thing.save("old.nc")
    for room in (0, 3000, os.path.getsize("old.nc") - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, unlimited[1]))
        attempt(thing)
        resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
os.chmod(".", 0o555)
if os.geteuid() == 0:  # root may write anywhere
    os.seteuid(65534)
attempt(learner)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX resource limits")
def test_a_full_disk_and_an_unwritable_folder(tmp_path):
    run = subprocess.run(
        [sys.executable, "-c", FULL_DISK, tmp_path],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[2],
    )
    tmp_path.chmod(0o755)
    assert run.returncode == 0, run.stderr
    assert run.stdout.splitlines() == [f"{errno.EFBIG} old.nc"] * 12 + [f"{errno.EACCES} old.nc"]
