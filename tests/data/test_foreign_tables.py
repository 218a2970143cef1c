"""Tables from Polars and Arrow give what a DataFrame does, at every entry point."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pymc as pm
import pytest
from sklearn.linear_model import Ridge

import pacbayes_pymc as pb
from tests.helpers.models import QUICK, tolerate_warnings

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {"x": RNG.normal(size=90), "kind": list("cab") * 30, "task": np.arange(90) % 2}
)
TABLE["y"] = TABLE.x + (TABLE.kind == "a") + RNG.normal(size=90)
FORMS = {
    "polars": lambda table: pl.from_pandas(table).cast({pl.String: pl.Categorical}),
    "lazy": lambda table: pl.from_pandas(table).lazy(),
    "arrow": lambda table: pa.Table.from_pandas(table, preserve_index=False),
    "columns": lambda table: pl.from_pandas(table).to_dict(),
}


def line():
    with pm.Model() as model:
        mean = pm.Normal("b") * pm.Data("x", TABLE.x)
        pm.Normal("y", mean, 1, observed=TABLE.y, shape=mean.shape)
    return model


def by_formula(form):
    fit = pb.fit("y ~ x + kind", form(TABLE[:60]), **QUICK)
    return [*fit.coefficients["mean"], fit.certify(form(TABLE[60:])).risk_bound]


def by_model(form):
    fit = pb.bma(line(), form(TABLE), groups="kind", **QUICK)
    return fit.predict(form(TABLE))["mean"]


def by_estimator(form):
    own = pb.Estimator(Ridge(), {"alpha": [0.1, 1.0]}, target="y")
    numbers = TABLE[["x", "y"]]
    return pb.fit(own, form(numbers), **QUICK).predict(form(numbers))["mean"]


def by_comparison(form):
    return pb.compare("y ~ x + kind", form(TABLE), ["bma"], 2, **QUICK)["error"]


def by_history(form):
    prior = pb.learn_prior("y ~ x + kind", form(TABLE[:60]), task="task", random_seed=0)
    return pb.fit("y ~ x + kind", form(TABLE[60:]), prior=prior, **QUICK).inclusion


def by_design(form):
    def measure(rows):
        return form(pd.DataFrame({"y": rows.x.to_numpy() + np.sin(100 * rows.x.to_numpy())}))

    return pb.sbs("y ~ x", form(TABLE[["x"]]), measure, batches=2, **QUICK).coefficients["mean"]


def by_stream(form):
    learner = pb.OnlineGibbs(line(), particles=100, random_seed=0)
    learner.learn_many(form(TABLE[["x"]]), TABLE.y if form is same else pl.Series(TABLE.y))
    return learner.predict_one({"x": 1.0})


def same(table):
    return table.reset_index(drop=True)


@tolerate_warnings
@pytest.mark.parametrize(
    "entry",
    [
        by_formula,
        *(
            pytest.param(own, marks=pytest.mark.slow)
            for own in (by_model, by_estimator, by_comparison, by_history, by_design, by_stream)
        ),
    ],
)
def test_the_form_of_a_table_changes_nothing(entry):
    expected = entry(same)
    for name, form in FORMS.items():
        np.testing.assert_allclose(entry(form), expected, err_msg=name)


def test_one_long_table_of_tasks_needs_its_task_column():
    with pytest.raises(pb.PacBayesError, match="one long table"):
        pb.learn_prior("y ~ x", pl.from_pandas(TABLE))
