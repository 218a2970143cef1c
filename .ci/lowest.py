"""Use each dependency once, where `.ci/packages` has installed the lowest declared versions."""

import bambi as bmb
import numpy as np
import pandas as pd
from distributed import Client
from river import datasets, evaluate, metrics
from sklearn.linear_model import Ridge

import pacbayes_pymc as pb

rng = np.random.default_rng(0)
rows = pd.DataFrame({"x": rng.normal(size=200), "kind": rng.choice(["p", "q"], 200)})
rows["y"] = 2 * rows.x + rng.normal(size=200)
options = {"draws": 200, "chains": 2, "random_seed": 1, "progressbar": False}

classes = {"bambi": bmb.Model("y ~ x + (1 | kind)", rows[:50]), "formula": "y ~ x + kind"}
fit = pb.fit(classes, rows[50:], **options)
print(fit.certificate, fit.loo())
fit.save("fit.nc")
assert pb.load("fit.nc", classes).predict(rows).equals(fit.predict(rows))
pb.plot_weights(fit)

by_nuts = pb.bma(classes["bambi"], rows[50:], engine="nuts", **options)
assert abs(by_nuts.idata.posterior["x"].mean() - 2) < 0.3

with Client(processes=False, dashboard_address=None) as client:
    ridge = pb.Estimator(Ridge(), {"alpha": [1, 10]})
    pb.fit(ridge, rows[["x", "y"]], executor=client.get_executor(), **options)


learner = pb.to_river(pb.OnlineGibbs("phishing ~ .", loss=pb.losses.ZeroOne(), random_seed=1))
print(evaluate.progressive_val_score(datasets.Phishing().take(100), learner, metrics.Accuracy()))
