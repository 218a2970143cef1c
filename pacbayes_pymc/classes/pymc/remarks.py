"""What a summary has to say about the way in which a PyMC model was read."""

from collections.abc import Iterator

from pacbayes_pymc.classes.pymc.binding import Binding
from pacbayes_pymc.classes.pymc.graph.observations import Form, lack_of_rows
from pacbayes_pymc.classes.pymc.own_potentials import reshaping
from pacbayes_pymc.errors import listing


def remarks_on(binding: Binding) -> Iterator[str]:
    """Yield each remark as a sentence or two."""
    observations = binding.observations
    names = listing(own.name for own in observations.response)
    further = [own.name for own in observations.further if not own.is_potential]
    if observations.potential:
        yield (
            f"The Potential {observations.potential!r} counts as likelihood, so there are no "
            "leave-one-out scores, and the learning rate cannot be chosen for you."
        )
    elif observations.form is Form.JOINT:
        yield (
            f"The likelihood of {names} is joint, so there are no predictions and no leave-one-out "
            "scores, and the learning rate cannot be chosen for you."
        )
    elif observations.form is Form.VALUES:
        yield f"There are no predictions for new rows, because {lack_of_rows(observations)}."
    elif len(observations.response) > 1:
        yield (
            f"One row is a value of each of {names}, paired by position. To predict and certify "
            "one of them, name it, as in pb.ModelClass(model, response=...)."
        )
    if further:
        yield (
            f"Predictions and scores are for {names}. The weights and the posterior also learn "
            f"from {listing(further)}."
        )
    if reshaped := reshaping(binding.parameters):
        yield (
            f"The Potential {listing(reshaped)} counts as part of the prior. If it holds "
            'observations, pass pb.ModelClass(model, potentials="likelihood").'
        )
    if binding.structure.predicts_uncensored:
        yield f"The response is censored. Predictions are of {names} as it would be uncensored."
    if binding.kept is not None:
        yield (
            f"{(~binding.kept).sum()} rows lack the response. They tell the fit nothing, and the "
            "trace has draws of their values."
        )
    if reason := binding.model.slowness:
        yield f"This class takes a slow path, because {reason}. Only speed suffers."
