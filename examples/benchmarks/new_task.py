"""The bound for a new site that has learned from 10 rows, from sites that the prior never saw."""

import numpy as np
from common import report, timed
from tasks import SEEDED, halves, real, regression

import pacbayes_pymc as pb

ROWS = 10
OWN_CERTIFICATES = 10


def study(
    name: str, classes: object, loss: pb.losses.Loss | None, most: float | None = None
) -> None:
    rows = real(name.partition(",")[0])
    past, new = halves(rows, np.random.default_rng(0))
    prior = pb.learn_prior(classes, past, task="task", **SEEDED)
    seconds, found = timed(lambda: prior.certify(classes, new, "task", ROWS, loss, **SEEDED))
    assert found.without_history is not None
    print(found)
    report(f"{name}: bound for a new site, from {found.n}", found.risk_bound, most=most)
    report(f"{name}: measured loss", found.empirical_risk)
    report(f"{name}: bound without history", found.without_history.risk_bound)
    report(f"{name}: guessing", found.baseline)
    sites = [site[:ROWS].drop(columns="task") for _, site in new.groupby("task")]
    fits = (
        pb.fit(classes, x, prior=prior, loss=found.loss, **SEEDED) for x in sites[:OWN_CERTIFICATES]
    )
    own = [fit.certificate.risk_bound if fit.certificate else 1.0 for fit in fits]
    report(f"{name}: a site's own certificate", float(np.mean(own)))
    report(f"{name}: seconds", seconds)
    if most:
        drawn = prior.certify(classes, new, "task", ROWS, loss, predictor="draw", **SEEDED)
        report(f"{name}: bound for a draw", drawn.risk_bound)


if __name__ == "__main__":
    study("MathAchieve", "y ~ ses + male + minority", pb.losses.ClippedSquared(18), most=0.17)
    study("Exam, PyMC", regression(["intake", "male"], 0, 1), None)
    study("Contraception, PyMC", regression(["age", "urban", "children"], 0, None), None)
