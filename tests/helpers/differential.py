"""Models for the differential tests, and their comparison with PyMC's own evaluation."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import Mode

from pacbayes_pymc.classes.pymc.binding import Binding

RNG = np.random.default_rng(0)
X = RNG.normal(size=(12, 3))
Y = RNG.normal(size=12)
GROUP = np.arange(12) % 5
PYTHON = Mode(linker="py", optimizer="fast_compile")

# Each makes a distribution's arguments from a positive value `s` that is near 1.
REAL = {
    "AsymmetricLaplace": lambda s: {"kappa": 2 * s, "mu": s, "b": 1.5},
    "Beta": lambda s: {"alpha": 2 * s, "beta": 3},
    "Cauchy": lambda s: {"alpha": s, "beta": 2},
    "ChiSquared": lambda s: {"nu": 4 * s},
    "ExGaussian": lambda s: {"mu": s, "sigma": 0.6, "nu": 3 * s},
    "Exponential": lambda s: {"lam": 2 * s},
    "Gamma": lambda s: {"alpha": 3 * s, "beta": 2},
    "Gumbel": lambda s: {"mu": s, "beta": 2},
    "HalfCauchy": lambda s: {"beta": 2 * s},
    "HalfNormal": lambda s: {"sigma": 2 * s},
    "HalfStudentT": lambda s: {"nu": 6, "sigma": 2 * s},
    "InverseGamma": lambda s: {"alpha": 6, "beta": 2 * s},
    "Kumaraswamy": lambda s: {"a": 2 * s, "b": 3},
    "Laplace": lambda s: {"mu": s, "b": 2},
    "Logistic": lambda s: {"mu": s, "s": 2},
    "LogitNormal": lambda s: {"mu": s, "sigma": 0.7},
    "LogNormal": lambda s: {"mu": s, "sigma": 0.5},
    "Moyal": lambda s: {"mu": s, "sigma": 2},
    "Normal": lambda s: {"mu": s, "sigma": 2 * s},
    "NormalMixture": lambda s: {"w": [0.3, 0.7], "mu": pt.stack([s, -2 * s], axis=-1), "sigma": 1},
    "Pareto": lambda s: {"alpha": 5 + s, "m": 2},
    "Rice": lambda s: {"nu": 3 * s, "sigma": 2},
    "SkewNormal": lambda s: {"mu": s, "sigma": 2, "alpha": 3 * s},
    "SkewStudentT": lambda s: {"a": 6, "b": 3, "mu": s, "sigma": 2 * s},
    "StudentT": lambda s: {"nu": 5 + s, "mu": s, "sigma": 2},
    "Triangular": lambda s: {"lower": -1, "c": s / (1 + s), "upper": 3},
    "TruncatedNormal": lambda s: {"mu": s, "sigma": 2, "lower": 0},
    "TruncatedNormal above": lambda s: {"mu": s, "sigma": 2, "upper": 2},
    "TruncatedNormal between": lambda s: {"mu": s, "sigma": 2, "lower": 0, "upper": 2},
    "Uniform": lambda s: {"lower": -1, "upper": 5 + s},
    "VonMises": lambda s: {"mu": 0, "kappa": 2 * s},
    "Wald": lambda s: {"mu": s, "lam": 3, "alpha": 2},
    "Weibull": lambda s: {"alpha": 2, "beta": 3 * s},
    "Mixture": lambda s: {
        "w": [0.4, 0.6],
        "comp_dists": [pm.ExGaussian.dist(s, 0.5, nu=2), pm.Normal.dist(-s)],
    },
    "Truncated": lambda s: {"dist": pm.Laplace.dist(s, 1), "lower": 0},
    "Truncated by rejection": lambda s: {"dist": pm.Moyal.dist(s, 1), "lower": 0, "upper": 4},
}
WHOLE = {
    "Bernoulli": lambda s: {"logit_p": s},
    "BetaBinomial": lambda s: {"n": 9, "alpha": 2 * s, "beta": 3},
    "Binomial": lambda s: {"n": 9, "logit_p": s},
    "Categorical": lambda s: {"logit_p": pt.stack([s, -s, 0 * s], axis=-1)},
    "DiscreteUniform": lambda s: {"lower": -2, "upper": 5},
    "DiscreteWeibull": lambda s: {"q": 0.8, "beta": 1 + s},
    "Geometric": lambda s: {"p": 1 / (2 + s)},
    "HurdlePoisson": lambda s: {"psi": 0.6, "mu": 3 * s},
    "HurdleNegativeBinomial": lambda s: {"psi": 0.6, "mu": 3 * s, "alpha": 4},
    "HyperGeometric": lambda s: {"N": 20, "k": 8, "n": 6},
    "NegativeBinomial": lambda s: {"mu": 3 * s, "alpha": 4},
    "OrderedLogistic": lambda s: {"eta": s, "cutpoints": np.array([0.0, 1.5])},
    "OrderedProbit": lambda s: {"eta": s, "cutpoints": np.array([0.0, 1.5])},
    "Poisson": lambda s: {"mu": 3 * s},
    "ZeroInflatedBinomial": lambda s: {"psi": 0.7, "n": 9, "p": 1 / (1 + s)},
    "ZeroInflatedNegativeBinomial": lambda s: {"psi": 0.7, "mu": 3 * s, "alpha": 4},
    "ZeroInflatedPoisson": lambda s: {"psi": 0.7, "mu": 3 * s},
}
# These put mass on single points, so they cannot be priors.
MIXED = {
    "Censored": lambda s: {"dist": pm.Normal.dist(s - 1, 1), "lower": 0, "upper": None},
    "Censored above": lambda s: {"dist": pm.Weibull.dist(2, s), "lower": None, "upper": 1},
    "HurdleGamma": lambda s: {"psi": 0.6, "alpha": 3, "beta": s},
    "HurdleLogNormal": lambda s: {"psi": 0.6, "mu": s, "sigma": 0.5},
}
UNIVARIATE = REAL | WHOLE | MIXED
JOINT = {
    "AR": lambda s: {"rho": [0.5], "sigma": s, "init_dist": pm.Normal.dist(0, s), "steps": 3},
    "Dirichlet": lambda s: {"a": s * np.array([2, 3, 4])},
    "DirichletMultinomial": lambda s: {"n": 6, "a": s * np.array([2, 3, 4])},
    "GaussianRandomWalk": lambda s: {"sigma": s, "init_dist": pm.Normal.dist(0, s), "steps": 3},
    "LKJCholeskyCov": lambda s: {"n": 3, "eta": 2, "sd_dist": pm.Gamma.dist(4, s)},
    "LKJCorr": lambda s: {"n": 3, "eta": 2},
    "MatrixNormal": lambda s: {
        "mu": np.zeros((2, 2)),
        "rowcov": s * np.eye(2),
        "colcov": np.eye(2),
    },
    "Multinomial": lambda s: {"n": 6, "p": pt.special.softmax(s * np.arange(3), axis=-1)},
    "MvNormal": lambda s: {"mu": np.zeros(3), "cov": s * np.eye(3) + 0.5},
    "MvStudentT": lambda s: {"nu": 6, "mu": np.zeros(3), "scale": s * np.eye(3) + 0.5},
    "StickBreakingWeights": lambda s: {"alpha": 2 * s, "K": 3},
    "ZeroSumNormal": lambda s: {"sigma": s, "shape": 3},
}


def add(case, name, s, **options):
    """Add one of the distributions above to the current model."""
    return getattr(pm, case.split()[0])(name, **(UNIVARIATE | JOINT)[case](s), **options)


def _square(b):
    return b[:3, :3] @ b[:3, :3].T + np.eye(3)


def _recurrence(b):
    step = lambda value, total: 0.5 * total + value  # noqa: E731
    return pytensor.scan(step, b[:, 0], pt.zeros(()), return_updates=False)[-1]


# Each makes a mean from a 5 × 3 parameter `b`, predictors `x` and group codes `g`.
EXPRESSIONS = {
    "rows": lambda b, x, g: (b[g] * x).sum(axis=1),
    "one column": lambda b, x, g: b[g, 1],
    "two indexes": lambda b, x, g: b[g, g % 3],
    "outer indexes": lambda b, x, g: (b[g[:, None], np.array([2, 0, 2])] * x).sum(axis=1),
    "index after a slice": lambda b, x, g: b.T[:, g].sum(axis=0),
    "index before a slice": lambda b, x, g: b[g, 1:].prod(axis=1),
    "new axis": lambda b, x, g: b[g, None, :].max(axis=(1, 2)),
    "negative index": lambda b, x, g: b[-1 - g, -1] + b[::-2, 0].sum(),
    "empty index": lambda b, x, g: b[np.array([], dtype=int)].sum() + x @ b[0],
    "empty slice": lambda b, x, g: x[:, :0] @ b[0, :0] + b[g, 0],
    "fixed mask": lambda b, x, g: x @ b[np.arange(5) > 2].mean(axis=0),
    "mask of a parameter": lambda b, x, g: b[b > 0].sum() * x[:, 0],
    "index from a parameter": lambda b, x, g: x @ b[pt.argmax(b[:, 0])],
    "set": lambda b, x, g: pt.set_subtensor(b[[0, 3], 1], b[4, 2])[g, 1],
    "increment": lambda b, x, g: pt.inc_subtensor(b[:, 0][[1, 1, 2]], b[0])[g],
    "take along": lambda b, x, g: pt.take_along_axis(x @ b.T, g[:, None], axis=1)[:, 0],
    "join": lambda b, x, g: pt.concatenate([[0.0], b[1:, 0].cumsum()])[g],
    "reshape": lambda b, x, g: x @ b.reshape((3, 5)).mean(axis=1),
    "repeat": lambda b, x, g: pt.repeat(b[0], 2)[g] + pt.tile(b[1], 2)[g],
    "diff": lambda b, x, g: x @ pt.diff(b, axis=0)[0],
    "clip": lambda b, x, g: pt.clip(x @ b[0], b[1, 0], b[1, 0] + 1),
    "ifelse": lambda b, x, g: pytensor.ifelse(b[0, 0] > 0, x @ b[1], x @ b[2]),
    "sort": lambda b, x, g: x @ pt.sort(b[0]),
    "interp": lambda b, x, g: pt.interp(x[:, 0], np.linspace(-3, 3, 5), b[:, 0]),
    "scan": lambda b, x, g: _recurrence(b) * x[:, 0],
    "logsumexp": lambda b, x, g: pt.logsumexp(x @ b.T, axis=1),
    "rounding": lambda b, x, g: pt.round(x @ b[0]) + b[g, 1] // 0.3 + b[g, 2] % 0.7,
    "outer": lambda b, x, g: (x @ pt.outer(b[0], b[1])).sum(axis=1),
    "einsum": lambda b, x, g: pt.einsum("ij,kj,k->i", x, b, b[:, 0]),
    "kron": lambda b, x, g: pt.linalg.kron(b[:2, :2], b[2:, :])[g, 0],
    "cholesky": lambda b, x, g: x @ pt.linalg.cholesky(_square(b)) @ b[4],
    "solve": lambda b, x, g: x @ pt.linalg.solve(_square(b), b[4]),
    "triangular solve": lambda b, x, g: x @ pt.linalg.solve_triangular(_square(b), b[4]),
    "inverse": lambda b, x, g: x @ pt.linalg.inv(_square(b))[0],
    "determinant": lambda b, x, g: x[:, 0] * pt.log(pt.linalg.det(_square(b))),
    "eigenvalues": lambda b, x, g: x @ pt.linalg.eigh(_square(b))[0],
    "diagonal": lambda b, x, g: x @ pt.diag(b[0]) @ pt.diagonal(_square(b)),
    "norm": lambda b, x, g: x @ b[0] / pt.linalg.norm(b[1]),
}


def expression_model(case):
    with pm.Model() as model:
        mu = EXPRESSIONS[case](pm.Normal("b", shape=(5, 3)), pm.Data("x", X), pm.Data("g", GROUP))
        pm.Normal("y", mu, 2, observed=Y)
    return model


@pytensor.config.change_flags(cxx="")  # or inner graphs would be compiled
def drawn_by_pymc(variables, draws):
    return pm.draw(variables, draws, random_seed=4, mode=PYTHON)


@pytensor.config.change_flags(cxx="")
def by_pymc(model, outputs, parameters, theta):
    """Evaluate a model's own graphs, one particle at a time."""
    function = model.compile_fn(
        outputs, inputs=model.value_vars, mode=PYTHON, on_unused_input="ignore"
    )
    names = [x.name for x in model.value_vars]
    points = [dict(zip(names, x, strict=True)) for x in zip(*parameters.split(theta), strict=True)]
    return np.array([function(point) for point in points])


def compare_with_pymc(model, prediction=None):
    """Check the log density and its gradient; return the binding and the draws that were used."""
    binding = Binding(model, prediction=prediction)
    parameters = binding.parameters
    parameters.wants_gradients = True
    theta = parameters.draw(6, np.random.default_rng(1))
    terms = [*parameters.prior.target, binding.model.energy(binding.rows, None, None)]
    expected = by_pymc(model, model.logp(), parameters, theta)
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(sum(term.values(theta) for term in terms), expected, rtol=1e-6)
    if all(term.gradient for term in terms):
        slopes = sum(term.gradient(theta) for term in terms)[:, ~parameters.discrete]
        step = 1e-6 * np.random.default_rng(2).normal(size=theta.shape) * ~parameters.discrete
        ahead, behind = (sum(term.values(theta + way * step) for term in terms) for way in (1, -1))
        change = (slopes * step[:, ~parameters.discrete]).sum(axis=1)
        np.testing.assert_allclose(change, (ahead - behind) / 2, rtol=1e-3, atol=1e-9)
    # The fence would hide a wrong kernel behind right answers.
    assert "reproduce" not in (binding.model.slowness or "")
    return binding, theta
