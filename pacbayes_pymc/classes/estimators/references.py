"""References for an estimator. Its trained set has seen the training share, and is one already."""

from dataclasses import replace

from pacbayes_pymc.classes.estimators.engine import EstimatorEngine
from pacbayes_pymc.classes.estimators.predictor import Trainings
from pacbayes_pymc.classes.noise import NoisePrior, WithNoise
from pacbayes_pymc.core.draws import Sampling
from pacbayes_pymc.core.protocols import PilotClass, References
from pacbayes_pymc.core.reference import OwnPrior, PilotFits, Reference
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.errors import PacBayesError
from pacbayes_pymc.losses import Loss

# To size a loss, so many estimators are trained again on this part of the training share, and tried
# on the rest, which needs a few records.
_TRIALS = 8
_TRIAL_SHARE = 0.7
_FEWEST_TRIED = 5


class EstimatorReferences(References):
    """The pilot serves only to find the size of an automatic loss."""

    def __init__(self, trainings: Trainings, split: Split) -> None:
        self._trainings = trainings
        self._split = split

    def own_prior(self, loss: Loss, thrifty: bool) -> Reference:
        if loss._reads_density and self._trainings.features.outcome.labels is None:
            return WithNoise(OwnPrior(), NoisePrior.below(self._trainings.response_spread))
        return OwnPrior()

    def pilot(self, records: int, sampling: Sampling) -> PilotClass:
        whole = self._trainings
        split = self._split
        trained = round(_TRIAL_SHARE * split.reserved.training)
        if split.reserved.training - trained < _FEWEST_TRIED:
            raise PacBayesError("The training share is too small to hold some of it back.")
        tried = ~split.first(trained)[~split.weighed]
        training, held = (replace(whole.training.take(own), origin=None) for own in (~tried, tried))
        return _EstimatorPilot(
            Trainings(whole.options, whole.features, training, held, sampling.seed, _TRIALS),
            sampling,
        )


class _EstimatorPilot(PilotClass):
    def __init__(self, trainings: Trainings, sampling: Sampling) -> None:
        self.rows = trainings.held
        self.predictor = trainings
        self.engine = EstimatorEngine(trainings, sampling)

    def reference(self, fits: PilotFits, loss: Loss) -> Reference | None:
        return None
