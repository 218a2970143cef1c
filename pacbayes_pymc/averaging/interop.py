"""For users who sample with PyMC themselves: one joint model, and certificates for their traces."""

from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm

from pacbayes_pymc.averaging import fitting
from pacbayes_pymc.averaging.ensemble import bind
from pacbayes_pymc.averaging.options import ClassWeights, Options
from pacbayes_pymc.averaging.result import Fit
from pacbayes_pymc.averaging.scale import checked_loss
from pacbayes_pymc.classes import ModelClass, specifications
from pacbayes_pymc.classes.pymc.joint import join_models
from pacbayes_pymc.core.draws import Sampling, Tempering
from pacbayes_pymc.core.execution import RandomSeed, Seed
from pacbayes_pymc.core.protocols import naming
from pacbayes_pymc.core.trace import Trace
from pacbayes_pymc.errors import check_number, check_weights
from pacbayes_pymc.losses import Loss, _check_loss

# Enough draws from an approximation to fit a density to.
_ADVI_DRAWS = 2000


def joint_model(
    classes: Any,
    data: Any = None,
    *,
    learning_rate: float = 1.0,
    loss: Loss | None = None,
    class_weights: ClassWeights = None,
) -> pm.Model:
    """Return the whole average as one PyMC model.

    It has a Categorical `model_class`, each class's variables as ``<class>::<name>``, and one
    Potential. ``pm.sample_smc`` suits it best: NUTS moves between classes only if their priors are
    close to their posteriors.

    Parameters
    ----------
    classes, data, class_weights
        As in `fit`.
    learning_rate
        A number: the weight of each row.
    loss
        A loss that replaces the likelihood.
    """
    rate = check_number("learning_rate", learning_rate, 0)
    named = specifications(classes)
    weights = check_weights("class_weights", list(named), class_weights)
    models = {}
    for name, specification in named.items():
        with naming(name):
            models[name] = specification._as_pymc(data)
    plain = {name: ModelClass(*pair) for name, pair in models.items()}
    ensemble = bind(plain, None, weights, Sampling(8, 1, Seed(0)))
    return join_models(models, weights, rate, loss and checked_loss(ensemble, _check_loss(loss)))


def certify(
    idata: Any,
    model: pm.Model | ModelClass,
    loss: Loss | None = None,
    *,
    bound: str = "betting",
    delta: float = 0.05,
    draws: int = 1000,
    chains: int = 4,
    executor: Executor | None = None,
    random_seed: RandomSeed = None,
    progressbar: bool = True,
    reference: str | None = None,
    groups: Any = None,
) -> Fit:
    """Return a certified `Fit` from a NUTS or ADVI result.

    A sampler's own draws cannot be certified, since their density is unknown. So a density is
    fitted to them, and new draws from it are corrected towards the model's posterior.

    Parameters
    ----------
    idata
        The ArviZ data from ``pm.sample``, or the approximation from ``pm.fit`` or draws from it.
    model
        The model that was sampled: an ordinary one, or one that is tempered by `temper`,
        `TemperedLikelihood` or `LossPotential`.
    loss
        The loss to certify. It defaults to the one that tempers the model, else as in `fit`.
    bound, delta, draws, chains, executor, random_seed, progressbar, reference, groups
        As in `fit`.
    """
    options = Options.of(
        learning_rate=1,
        loss=loss,
        bound=bound,
        delta=delta,
        draws=draws,
        chains=chains,
        executor=executor,
        random_seed=random_seed,
        reference=reference,
    )
    sampling = options.sampling
    named = {"model": model if isinstance(model, ModelClass) else ModelClass(model)}
    ensemble = bind(named, None, np.ones(1), sampling, groups)
    ensemble.outcome.check_varies(ensemble.y)
    tempering = ensemble.first.tempered or Tempering(1.0)
    if tempering.loss is not None:
        tempering = replace(tempering, loss=checked_loss(ensemble, tempering.loss))
    settings = replace(options, loss=loss or tempering.loss).settings(ensemble, sampling.seed)
    if isinstance(idata, pm.variational.Approximation):
        idata = idata.sample(
            _ADVI_DRAWS, random_seed=int(sampling.seed.rng("advi").integers(2**31))
        )
    with sampling.runner.showing("Certifying", 1, progressbar):
        ensemble.first.engine.start_from(Trace.of(idata), tempering)
        certifier = options.certifier(ensemble, settings.loss, tempering)
        return Fit(fitting.draw(certifier, tempering, settings, sampling.runner))
