"""The certified error of `pb.rbm` on scikit-learn's breast cancer data, over five splits."""

import numpy as np
import pymc as pm
from common import QUIET, report, timed
from sklearn.datasets import load_breast_cancer

import pacbayes_pymc as pb

features, labels = load_breast_cancer(return_X_y=True)
found = []
for seed in range(5):
    train, other = np.split(np.random.default_rng(seed).permutation(569), [455])
    scaled = (features - features[other].mean(axis=0)) / features[other].std(axis=0)
    with pm.Model() as model:
        score = pm.Normal("intercept") + pm.Data("x", scaled[train]) @ pm.Normal("beta", shape=30)
        pm.Bernoulli("y", logit_p=score, observed=labels[train])
    seconds, fit = timed(lambda: pb.rbm(model, random_seed=seed, **QUIET))  # noqa: B023
    c, error = fit.certificate, fit.risk({"x": scaled[other], "y": labels[other]})
    found.append((c.risk_bound, pb.bounds.mcallester(c.empirical_risk, c.kl, c.n), error, seconds))
bound, mcallester, error, seconds = np.array(found).T
report("certified error, mean", bound.mean(), most=0.11)
report("certified error, worst split", bound.max(), most=0.11)
report("McAllester's bound for the same draws, mean", mcallester.mean())
report("error on the other 114 rows, mean", error.mean())
report("seconds, median", np.median(seconds))
