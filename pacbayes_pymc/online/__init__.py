"""Learning row by row, with bounds that hold at all times (the methods OPB and OPBD)."""

from importlib.util import find_spec
from typing import Any

from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.online.learner import OnlineLearner
from pacbayes_pymc.online.linear.disintegrated import OnlineDisintegrated
from pacbayes_pymc.online.linear.gradient import OnlineGradientDescent
from pacbayes_pymc.online.particles.gibbs import OnlineGibbs

__all__ = [
    "OnlineDisintegrated",
    "OnlineGibbs",
    "OnlineGradientDescent",
    "OnlineLearner",
    "to_river",
]


def to_river(learner: OnlineLearner) -> Any:
    """Wrap an online learner as a River estimator, for River's pipelines and evaluation.

    As in River, a numeric feature that a row lacks counts as 0. A linear learner takes in new
    features at any time, and a formula with a dot during its `burn_in`.

    Parameters
    ----------
    learner
        An `OnlineGibbs`, `OnlineDisintegrated` or `OnlineGradientDescent`. It learns in place.

    Returns
    -------
    river.base.Regressor or river.base.Classifier
        It has the attributes `learner` and `certificate`. In a pipeline, that bounds the
        predictions from the features that ``learn_one`` gets, which must not know the response.
        A regressor also has ``predict_interval``.

    Examples
    --------
    >>> import pacbayes_pymc as pb
    >>> from river import datasets, evaluate, metrics
    >>> model = pb.to_river(pb.OnlineGradientDescent(loss=pb.losses.ZeroOne()))
    >>> score = evaluate.progressive_val_score(datasets.Phishing(), model, metrics.Accuracy())
    >>> model.certificate.n
    1250
    """
    if not isinstance(learner, OnlineLearner):
        raise PacBayesError(
            f"to_river takes an online learner, but this is of type {type(learner).__name__}."
        )
    if find_spec("river") is None:
        raise PacBayesError("to_river needs River. Install the extra `river`.")
    from pacbayes_pymc.online.river import RiverClassifier, RiverRegressor

    return RiverRegressor(learner) if learner._labels is None else RiverClassifier(learner)
