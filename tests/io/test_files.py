import errno
import gc
import os
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pacbayes_pymc as pb
from pacbayes_pymc import io
from tests.helpers.models import QUICK, curve_data, linear_data, logistic


@pytest.fixture
def saved(curves, tmp_path):
    _ = curves[2].checks, curves[2].path, curves[2].loo()
    curves[2].save(tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def test_without_classes_all_but_prediction_is_there(curves, saved):
    fit, loaded = curves[2], pb.load(saved)
    assert repr(loaded) == repr(fit)
    assert loaded.certificate == fit.certificate
    assert loaded.loo().elpd == fit.loo().elpd
    pd.testing.assert_frame_equal(loaded.path, fit.path)
    xr.testing.assert_equal(*(f.traces["curve"].posterior["slope"] for f in (fit, loaded)))
    xr.testing.assert_equal(*(f.idata.posterior["model_class"] for f in (fit, loaded)))
    with pytest.raises(pb.PacBayesError, match="needs the classes"):
        loaded.predict(curves[1])


def test_with_classes_predictions_are_the_same(curves, saved):
    classes, data, fit = curves
    loaded, new = pb.load(saved, classes), curve_data(9, seed=5)
    pd.testing.assert_frame_equal(loaded.predict(new), fit.predict(new))
    assert loaded.certify(new) == fit.certify(new)
    with pytest.raises(pb.PacBayesError, match="training rows"):
        loaded.certify(data)
    with pytest.raises(pb.PacBayesError, match="not the class that was fitted"):
        pb.load(saved, {"line": classes["curve"], "curve": classes["line"]})
    with pytest.raises(pb.PacBayesError, match="classes are 'line', 'curve'"):
        pb.load(saved, classes["line"])


def test_odd_names_labels_and_a_custom_loss(tmp_path):
    x, y = linear_data(30, 2)
    classes, data = {"a/b é": logistic(x, y <= 0)}, {"x": x, "y": np.where(y > 0, "z/z", "ä")}
    loss = pb.losses.Custom(lambda p, y: abs(p - y), 1)
    fit = pb.bma(classes, data, loss=loss, **QUICK)
    fit.save(tmp_path / "fit.nc")
    loaded = pb.load(tmp_path / "fit.nc", classes)
    pd.testing.assert_frame_equal(loaded.predict(data), fit.predict(data))
    with pytest.raises(pb.PacBayesError, match="Pass it again"):
        loaded.risk(data)
    assert pb.load(tmp_path / "fit.nc", classes, loss=loss).risk(data) == fit.risk(data)


def test_damaged_foreign_and_newer_files(saved):
    content, other = saved.read_bytes(), saved.with_name("other.nc")
    for damaged in (content[: len(content) // 2], b"", b"weights,1\n"):
        other.write_bytes(damaged)
        with pytest.raises(pb.PacBayesError, match="truncated, damaged"):
            pb.load(other)
    xr.Dataset({"a": 1}).to_netcdf(other, engine="h5netcdf")
    with pytest.raises(pb.PacBayesError, match="not written by"):
        pb.load(other)
    with h5py.File(saved, "r+") as file:
        file.attrs["format_version"] = io.FORMAT_VERSION + 1
    with pytest.raises(pb.PacBayesError, match="newer format"):
        pb.load(saved)


def test_a_failed_save_keeps_the_old_file(curves, saved, monkeypatch):
    def fail(descriptor):
        raise KeyboardInterrupt

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(KeyboardInterrupt):
        curves[2].save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_the_error_of_a_full_disk_is_collected_quietly(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    def save_and_keep_the_error():
        try:
            io.save(tmp_path / "full.nc", "Test", np.zeros(3))
        except OSError as error:
            kept = error  # a cycle through this frame, which only the collector can free
        return kept.errno

    ignored = []
    monkeypatch.setattr(os, "fsync", fail)
    monkeypatch.setattr(sys, "unraisablehook", lambda found: ignored.append(repr(found.exc_value)))
    gc.freeze()  # so that the collection skips all older objects, and is quick
    try:
        assert save_and_keep_the_error() == errno.ENOSPC
        gc.collect()
    finally:
        gc.unfreeze()
    assert not ignored


leaves = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text()


@given(
    st.recursive(
        leaves,
        lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(leaves, inner),
        max_leaves=8,
    )
)
@pytest.mark.slow
def test_plain_values_survive(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "plain.nc"
    io.save(path, "Test", content)
    with io.opened(path, "Test") as found:
        assert found == content
