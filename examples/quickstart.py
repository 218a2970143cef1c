"""Average three PyMC models of diabetes progression, beside classical BMA.

The data ship with scikit-learn (Efron, Hastie, Johnstone and Tibshirani, 2004).
"""

import numpy as np
import pandas as pd
import pymc as pm
from sklearn.datasets import load_diabetes

import pacbayes_pymc as pb

# A certificate's prior must not know the certified rows, and that includes their means and
# spreads. So 42 patients set the scales, and are then put aside.
patients = load_diabetes(as_frame=True, scaled=False).frame.sample(frac=1, random_state=0)
predictors = list(patients.columns.drop("target"))
pilot = patients[predictors][:42]
patients[predictors] = (patients[predictors] - pilot.mean()) / pilot.std()
train, test = patients[42:342], patients[342:]


def regression(columns: list[str], heavy_tails: bool = False) -> pb.ModelClass:
    with pm.Model(coords={"predictor": columns}) as model:
        x = pm.Data("x", train[columns].to_numpy())
        mu = pm.Normal("intercept", 150, 50) + x @ pm.Normal("slope", 0, 15, dims="predictor")
        sigma = pm.HalfNormal("sigma", 100)
        if heavy_tails:
            pm.StudentT("target", nu=8, mu=mu, sigma=sigma, observed=train["target"])
        else:
            pm.Normal("target", mu, sigma, observed=train["target"])
    return pb.ModelClass(model, inputs={"x": columns})


clinical = ["sex", "bmi", "bp", "s3", "s5"]
classes = {
    "five predictors": regression(clinical),
    "five, heavy tails": regression(clinical, heavy_tails=True),
    "all ten": regression(predictors),
}
options = {"random_seed": 1, "progressbar": False}
fits = {
    "pb.fit": pb.fit(classes, train, **options),
    "pb.rbm": pb.rbm(classes, train, **options),
    "classical BMA": pb.bma(classes, train, **options),
}
print(fits["pb.fit"].summary())

columns = {}
for method, fit in fits.items():
    error = fit.predict(test)["mean"] - test["target"]
    columns[method] = {
        **{f"weight of {name}": weight for name, weight in fit.weights.items()},
        "learning rate": fit.learning_rate,
        "loss scale": fit.loss.scale,
        "certified loss": fit.certificate.risk_bound,
        "held-out loss": fit.risk(test),
        "held-out RMSE": np.sqrt(np.mean(error**2)),
    }
print(f"\nSide by side, with {len(test)} held-out patients")
print(pd.DataFrame(columns).round(3))
