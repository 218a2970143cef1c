"""Any name and any labels reach ArviZ and netCDF."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import pacbayes_pymc as pb
from pacbayes_pymc.core.draws import Variables
from pacbayes_pymc.core.versions import as_inference_data
from pacbayes_pymc.results.export import dataset
from tests.helpers.models import QUICK, TINY, curve_data, tolerate_warnings
from tests.helpers.odd_labels import BERLIN, INDEXES, LABELS


def written(trace, folder):
    trace.to_netcdf(folder / "trace.nc")
    with xr.open_datatree(folder / "trace.nc", engine="h5netcdf") as tree:
        return tree.load()


def test_any_coords_are_kept_and_written(tmp_path):
    draws = np.arange(24.0).reshape(8, 3)
    variables = Variables(
        {f"by {name}": draws for name in INDEXES},
        {f"by {name}": (name,) for name in INDEXES},
        INDEXES,
    )
    posterior = dataset(variables, 2)
    found = written(as_inference_data({"posterior": posterior}), tmp_path).posterior
    for name in INDEXES:
        np.testing.assert_array_equal(found[f"by {name}"], draws.reshape(2, 4, 3))
    for name in ("periods", "dates", "intervals", "berlin", "decimals", "members"):
        assert list(posterior.indexes[name]) == list(LABELS[name])
        assert found[name].to_numpy().tolist() == [str(label) for label in LABELS[name]]
    assert list(found.indexes["naive"]) == list(LABELS["naive"])
    assert found["duplicates"].to_numpy().tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "name",
    [
        "draw",
        "row",
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("chain", "model_class", "a/b")),
    ],
)
def test_any_response_name(name, tmp_path):
    data = curve_data(12).rename(columns={"y": name})
    data.index = pd.date_range(BERLIN[0], periods=12, freq="h")
    fit = pb.bma(f"`{name}` ~ x", data, **TINY)
    own = {"draw": "draw_", "chain": "chain_", "a/b": "a∕b"}.get(name, name)
    for trace in (fit.idata, fit.traces["model"]):
        found = written(trace, tmp_path)
        np.testing.assert_array_equal(found.observed_data[own], data[name])
        assert found.posterior_predictive[own].shape == (1, 60, 12)
    (dim,) = fit.idata.observed_data[own].dims
    assert fit.idata.observed_data[own].sel({dim: data.index[3]}) == data[name].iloc[3]


@tolerate_warnings
def test_variables_and_dims_that_clash(tmp_path):
    data = curve_data(12)
    names = ["draw", "draw_", "model_class", "a∕b", "y_dim_0"]
    with pm.Model(coords={"a/b": LABELS["periods"]}) as model:
        parts = [pm.Normal(name, 100 * place, 0.1) for place, name in enumerate(names)]
        square = pm.Normal("square", 0, 0.1, dims=("a/b", "a/b"))
        pm.Normal("y", sum(parts) - 1000 + square.sum(), 3, observed=data["y"])
    found = written(pb.bma(model, **TINY).idata, tmp_path).posterior
    own = ["draw__", "draw_", "model_class_", "a∕b", "y_dim_0"]
    assert [float(found[name].mean()) for name in own] == pytest.approx(range(0, 500, 100), abs=1)
    assert found["square"].dims == ("chain", "draw", "a∕b_", "a∕b__")
    assert not found["model_class"].any()


def test_arviz_compares_the_traces(curves):
    classes, _, fit = curves
    table = az.compare(fit.traces)
    scores = table["elpd_loo" if "elpd_loo" in table else "elpd"]
    for name, model in classes.items():
        assert scores[name] == pytest.approx(pb.bma(model, **QUICK).loo().elpd, rel=0.05)
    assert "posterior" in fit.traces["line"]


@pytest.mark.parametrize(
    ("classes", "options"),
    [
        ("y ~ x", {"learning_rate": 0.5}),
        ({"x": "y ~ x", "none": "y ~ 1"}, {"learning_rate": 1, "weighting": "stacking"}),
        (pb.Subsets("k ~ x", family="poisson", weights="w"), {"learning_rate": 1}),
    ],
)
def test_arviz_finds_no_log_likelihood_that_it_would_misread(classes, options, tmp_path):
    data = curve_data(30).assign(k=np.arange(30) * 7 % 4, w=np.arange(30) % 3 + 1)
    fit = pb.fit(classes, data, **options, **QUICK)
    written(fit.idata, tmp_path)
    for trace in (fit.idata, az.from_netcdf(tmp_path / "trace.nc")):
        with pytest.raises(TypeError, match=r"log.likelihood"):
            az.loo(trace)
        (values,) = trace["untempered_log_likelihood"].data_vars.values()
        assert values.shape == (2, 300, 30)


def test_a_fit_from_a_loss_has_no_log_likelihood():
    fit = pb.fit("y ~ x", curve_data(30), temper="loss", learning_rate=4, **QUICK)
    with pytest.raises(TypeError, match=r"log.likelihood"):
        az.loo(fit.idata)
    assert "beta[x]" in az.summary(fit.idata, kind="stats").index
