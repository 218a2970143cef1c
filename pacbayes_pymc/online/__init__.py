"""Learning row by row, with bounds that hold at all times (the methods OPB and OPBD)."""

from pacbayes_pymc.online.learner import OnlineLearner
from pacbayes_pymc.online.linear.disintegrated import OnlineDisintegrated
from pacbayes_pymc.online.linear.gradient import OnlineGradientDescent
from pacbayes_pymc.online.particles.gibbs import OnlineGibbs
from pacbayes_pymc.online.to_river import to_river

__all__ = [
    "OnlineDisintegrated",
    "OnlineGibbs",
    "OnlineGradientDescent",
    "OnlineLearner",
    "to_river",
]
