"""A table meets a model as it was meant to, or is refused."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import pacbayes_pymc as pb
from pacbayes_pymc.classes.pymc.predictor import PymcPredictor
from pacbayes_pymc.data import Table
from tests.helpers.models import QUICK, TINY


def houses(seed):
    rng = np.random.default_rng(seed)
    size = rng.lognormal(5, 0.4, 40)
    kind = rng.choice(["low", "mid", "high"], 40)
    price = np.log(size) + (kind == "high") + rng.normal(0, 0.2, 40)
    return pd.DataFrame({"size": size, "kind": kind, "price": price})


OWN = houses(0)
OTHER = houses(1)
SHUFFLED = OWN.sample(frac=1, random_state=0)
SIZE = OWN["size"].to_numpy()
ARRAYS = {
    "logarithm": np.log(SIZE),
    "standardised": (SIZE - SIZE.mean()) / SIZE.std(),
    "scaled": (SIZE - 150) / 60,
    "dummy": (OWN["kind"] == "high").to_numpy(float),
}


def read(model, rows=None, **options):
    """Do all that a fit does with its table, without the sampling."""
    return pb.ModelClass(model, **options)._read(None if rows is None else Table(rows))


def read_new(data, rows, response=False):
    return PymcPredictor(data.binding).read(Table(rows), response)


def with_array(array):
    with pm.Model() as model:
        pm.Normal("price", pm.Normal("a", 5, 3) + pm.Normal("b") * array, 1, observed=OWN["price"])
    return model


@pytest.mark.parametrize("name", ["logarithm", "dummy"])
def test_plain_arrays_are_not_paired_with_other_rows(name):
    model = with_array(ARRAYS[name])
    for rows in (OWN.sort_values("price"), OTHER, SHUFFLED[["price"]]):
        with pytest.raises(pb.PacBayesError, match="in a plain array"):
            read(model, rows)
    for same_design in (OWN, OWN.assign(price=OTHER["price"]), OTHER[["price"]]):
        np.testing.assert_array_equal(read(model, same_design).rows.y, same_design["price"])


def test_a_plain_array_in_a_prior_counts_too():
    with pm.Model() as model:
        pm.Normal("price", pm.Normal("own", ARRAYS["scaled"]), 1, observed=OWN["price"])
    with pytest.raises(pb.PacBayesError, match="rows in another order"):
        read(model, OWN[::-1])


def test_tasks_of_equal_size_do_not_borrow_a_plain_array():
    with pytest.raises(pb.PacBayesError, match=r"Task 1: .* another order"):
        pb.learn_prior(with_array(ARRAYS["scaled"]), [OWN, OWN[::-1]], progressbar=False)


def test_constants_that_are_no_rows_and_entries_that_are_no_columns_pass():
    with pm.Model() as model:
        level = (np.arange(40) / 40 * pm.Normal("basis", shape=40)).sum()
        pm.Normal("price", level + pm.Data("size", OWN["size"]), 1, observed=OWN["price"])
    np.testing.assert_array_equal(read(model, OWN[::-1]).rows.y, OWN["price"][::-1])
    odd = {"size": OWN["size"], "price": OTHER["price"], "notes": [[1], [1, 2]], "year": 2020}
    np.testing.assert_array_equal(read(with_array(ARRAYS["scaled"]), odd).rows.y, OTHER["price"])


ORDER = ["low", "mid", "high"]
CODES = OWN["kind"].map(ORDER.index).to_numpy()


def of_kinds(coords=None, ordinal=False):
    with pm.Model(coords=coords) as model:
        x = pm.Data("price", OWN["price"])
        if ordinal:
            pm.OrderedLogistic("kind", pm.Normal("b") * x, [-1.0, 1.0], observed=CODES)
        else:
            pm.Categorical("kind", logit_p=pm.Normal("b", shape=3) * x[:, None], observed=CODES)
    return model


def test_labels_take_the_order_that_the_models_codes_show():
    model = of_kinds(ordinal=True)
    stated = OTHER.assign(kind=pd.Categorical(OTHER["kind"], ORDER))
    for rows in (OWN, SHUFFLED[:25], OWN.astype({"kind": "category"}), stated):
        data = read(model, rows)
        assert data.outcome.labels == tuple(ORDER)
        assert list(data.rows.y) == [ORDER.index(kind) for kind in rows["kind"]]
    with pytest.raises(pb.PacBayesError, match="for ordered labels"):
        read(model, OTHER)
    with pytest.raises(pb.PacBayesError, match=r"Categorical\(column, \['low', 'mid', 'high'\]\)"):
        read(model, OWN.assign(kind=pd.Categorical(OWN["kind"], ORDER[::-1], ordered=True)))


def test_labels_of_other_rows_take_the_order_of_the_coords():
    assert read(of_kinds({"level": ORDER}), OTHER).outcome.labels == tuple(ORDER)


def test_two_labels_keep_the_models_event():
    is_high = OWN["kind"] == "high"
    with pm.Model() as model:
        odds = pm.Normal("b") * pm.Data("price", OWN["price"])
        pm.Bernoulli("kind", logit_p=odds, observed=is_high)
    data = read(model, OWN.assign(kind=np.where(is_high, "high", "other")))
    assert data.outcome.labels == ("other", "high")
    with pytest.raises(pb.PacBayesError, match="transform of the data's 'kind'"):
        read(model, OWN.assign(kind=1 - is_high))


def holding(size, price=OWN["price"]):
    with pm.Model() as model:
        x = pm.Data("size", size)
        pm.Normal("price", pm.Normal("a", 5, 3) + pm.Normal("b") * x, 1, observed=price)
    return model


@pytest.mark.parametrize("name", ["logarithm", "standardised", "scaled"])
def test_the_raw_rows_do_not_take_the_place_of_a_transform(name):
    model = holding(ARRAYS[name])
    own = read(model)
    for rows in (OWN, SHUFFLED, SHUFFLED[:15], pd.concat([OWN, OTHER])):
        with pytest.raises(pb.PacBayesError, match="transform of the data's 'size',"):
            read(model, rows)
        with pytest.raises(pb.PacBayesError, match="transform of the data's 'size',"):
            read_new(own, rows, response=True)
    meant = read(model, OWN, inputs={"size": "size"})
    np.testing.assert_array_equal(meant.rows.inputs["size"], SIZE)


def test_other_transforms_show_by_the_responses():
    with pytest.raises(pb.PacBayesError, match="transform of the data's 'size',"):
        read(holding(np.digitize(SIZE, [100, 200])), OWN)
    with pytest.raises(pb.PacBayesError, match="transform of the data's 'price',"):
        read(holding(SIZE, np.log(OWN["price"])), OWN)


@pytest.mark.parametrize("name", ["logarithm", "standardised"])
def test_other_raw_rows_are_refused_after_a_fit_to_the_models_own(name):
    with pytest.raises(pb.PacBayesError, match="transform them as you did"):
        read_new(read(holding(ARRAYS[name])), OTHER[["size"]])


def test_placeholders_other_rows_and_what_ifs_pass():
    for size in (np.zeros(40), np.arange(40.0), OTHER["size"] / 1000):
        np.testing.assert_array_equal(read(holding(size), OWN).rows.inputs["size"], SIZE)
    doses = 2.0 ** np.arange(40)
    read(holding(doses), OTHER.assign(size=10 * doses))
    model = holding(SIZE)
    own = read(model)
    for size in (SIZE + 10, 2 * SIZE, 0 * SIZE, OTHER["size"] + 1e3, np.linspace(-1e3, 0, 40)):
        np.testing.assert_array_equal(read_new(own, OWN.assign(size=size)).inputs["size"], size)
    read_new(read(model, inputs={"size": "size"}), OTHER.assign(size=OTHER["size"] + 1e4))
    read_new(read(model, OWN), OWN.assign(size=100 * SIZE + 7))


def test_a_trace_of_other_rows_is_refused():
    model = holding(ARRAYS["scaled"])
    trace = pb.bma(model, **TINY).traces["model"]
    pm.set_data({"size": np.linspace(-2, 2, 40)}, model=model)
    with pytest.raises(pb.PacBayesError, match="other values of 'size'"):
        pb.certify(trace, model, **TINY)
    pm.set_data({"size": np.linspace(-2, 2, 25)}, model=model)
    with pytest.raises(pb.PacBayesError, match="40 rows, but 'size' has 25"):
        pb.bma(model)


def test_codes_that_contradict_their_labels_are_refused():
    with pm.Model(coords={"kind": ORDER}) as model:
        mean = pm.Normal("level", 5, 3, dims="kind")[pm.Data("code", CODES)]
        pm.Normal("price", mean, 1, observed=OWN["price"])
    right = OTHER["kind"].map(ORDER.index)
    np.testing.assert_array_equal(read(model, OTHER.assign(code=right)).rows.inputs["code"], right)
    with pytest.raises(pb.PacBayesError, match="In 40 rows the codes in 'code'"):
        read(model, OTHER.assign(code=(right + 1) % 3))
    with pytest.raises(pb.PacBayesError, match="Pass the table as `data`"):
        pb.bma(model, groups="kind")


SCHOOLS = np.random.default_rng(0).permutation(40) % 5
MARKS = 10.0 * SCHOOLS + OWN["price"].to_numpy() - 5


def schools(name="school"):
    with pm.Model(coords={"place": [1, 2, 3, 4, 5]}) as model:
        effect = pm.Normal("effect", 20, 20, dims="place")
        pm.Normal("mark", effect[pm.Data(name, SCHOOLS)], 1, observed=MARKS)
    return model


def test_numbers_that_could_be_labels_or_codes_are_refused_unless_something_tells():
    model = schools()
    labels = model.coords["place"]
    own = read(model)
    with pytest.raises(pb.PacBayesError, match="could be codes from 0, or the labels of 'place'"):
        read_new(own, {"school": [1, 4]})
    for data, rows, expected in [
        (own, {"school": [0, 4]}, [0, 4]),
        (own, {"school": [1, 5]}, [0, 4]),
        (own, {"place": [1, 4]}, [0, 3]),
        (own, {"school": [1, 4], "place": [2, 5]}, [1, 4]),
        (own, {"school": pd.Categorical([1, 4], labels)}, [0, 3]),
        (own, {"school": pd.Categorical.from_codes([1, 4], labels)}, [1, 4]),
        (read(model, {"school": SCHOOLS, "mark": MARKS}), {"school": [1, 4]}, [1, 4]),
        (read(model, {"school": SCHOOLS + 1, "mark": MARKS}), {"school": [1, 4]}, [0, 3]),
    ]:
        assert list(read_new(data, rows).inputs["school"]) == expected
    assert list(read_new(read(schools("s_idx")), {"s_idx": [1, 4]}).inputs["s_idx"]) == [1, 4]


def test_a_container_of_labels_or_of_floats_is_told_by_how_it_indexes():
    with pm.Model(coords={"place": [1, 2, 3, 4, 5]}) as model:
        effect = pm.Normal("effect", dims="place")
        mean = effect[pm.Data("label", SCHOOLS % 4 + 1) - 1]
        mean += pm.Normal("other", dims="place")[pm.Data("real", 1.0 * SCHOOLS).astype(int)]
        pm.Normal("mark", mean, 1, observed=MARKS)
    rows = read_new(read(model), {"label": [1, 5], "real": [1, 5]})
    assert (list(rows.inputs["label"]), list(rows.inputs["real"])) == ([1, 5], [0, 4])


def lagged(x):
    return pt.concatenate([[0.0], x[:-1]])


def advertising(effect):
    rng = np.random.default_rng(0)
    x = rng.normal(5, 2, 60)
    rows = pd.DataFrame({"x": x, "y": x + 0.8 * np.r_[0, x[:-1]] + rng.normal(0, 0.3, 60)})
    with pm.Model() as model:
        x = pm.Data("x", rows["x"][:50])
        pm.Normal("y", x + pm.Normal("a") * effect(x), 0.3, observed=rows["y"][:50], shape=x.shape)
    return model, rows


@pytest.mark.parametrize("effect", [lagged, lambda x: x - x.mean(), lambda x: pt.arange(x.size)])
def test_rows_that_need_their_neighbours_are_not_predicted_alone(effect):
    model, rows = advertising(effect)
    own = read(model)
    read_new(own, rows[:50])
    with pytest.raises(pb.PacBayesError, match="rows that come with it"):
        read_new(own, rows[50:])
    with pytest.raises(pb.PacBayesError, match=r"folds at random.*rows that come with it"):
        pb.compare(model, progressbar=False)


@pytest.mark.slow
def test_a_carry_over_goes_on_from_the_training_rows_and_leaves_each_out_in_its_place():
    model, rows = advertising(lagged)
    fit = pb.bma(model, **QUICK)
    lags = np.r_[0, rows["x"][:-1]]
    z, rest = lags[:50], (rows["y"] - rows["x"])[:50].to_numpy()
    slope = z @ rest / (z @ z + 0.09)
    np.testing.assert_allclose(fit.predict(rows)["mean"], rows["x"] + slope * lags, atol=0.03)
    precisions = z @ z - z**2 + 0.09
    means = z * (z @ rest - z * rest) / precisions
    exact = stats.norm.logpdf(rest, means, 0.3 * np.sqrt(1 + z**2 / precisions)).sum()
    assert fit.loo().elpd == pytest.approx(exact, abs=0.3)
    centred, _ = advertising(lambda x: x - x.mean())
    with pytest.raises(pb.PacBayesError, match="rows that come with it"):
        read_new(read(centred), rows)


@pytest.mark.slow
def test_a_file_remembers_what_the_training_table_showed(tmp_path):
    def reopened(model, rows=None):
        pb.bma(model, rows, **TINY).save(tmp_path / "fit.nc")
        return pb.load(tmp_path / "fit.nc", model)

    for first, expected in [(0, [10, 40]), (1, [0, 30])]:
        fit = reopened(schools(), {"school": SCHOOLS + first, "mark": MARKS})
        np.testing.assert_allclose(fit.predict({"school": [1, 4]})["mean"], expected, atol=1.5)
    with pytest.raises(pb.PacBayesError, match="could be codes"):
        reopened(schools()).predict({"school": [1, 4]})
    with pytest.raises(pb.PacBayesError, match="transform of the data's 'size'"):
        reopened(holding(ARRAYS["logarithm"])).predict(OWN)


@pytest.mark.parametrize(
    "form",
    [lambda x: (x - x.mean()) / x.std(), lambda x: x / 100, lambda x: (x - x.min()) / np.ptp(x)],
)
def test_raw_rows_of_a_rescaled_column_are_refused(form):
    lengths = np.random.default_rng(0).uniform(2, 7, len(SIZE) + 20)
    own = read(holding(form(lengths[20:])))
    with pytest.raises(pb.PacBayesError, match="transform of the data's 'size'"):
        read_new(own, {"size": lengths[:20]})


def test_a_step_beyond_the_range_and_a_round_shift_pass():
    rng = np.random.default_rng(0)
    x = rng.random(len(SIZE))
    for held, new in [(x, 1 + rng.random(10)), (x - x.mean(), x - x.mean() + 0.25)]:
        np.testing.assert_allclose(read_new(read(holding(held)), {"size": new}).inputs["size"], new)


def test_one_telling_column_shows_that_sorted_labels_are_the_models_own():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((40, 3)), columns=list("abc")).assign(y=np.arange(40) // 20)
    with pm.Model() as model:
        x = np.c_[table["a"] * table["b"], table["c"] / 100]
        pm.Bernoulli("y", logit_p=x @ pm.Normal("beta", shape=2), observed=table["y"])
    assert len(read(model, table).rows) == 40
    with pytest.raises(pb.PacBayesError, match="plain array"):
        read(model, table.assign(c=rng.random(40)))
