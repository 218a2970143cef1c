"""What a certificate rests on: what rules one out, and what it has to assume."""

import numpy as np

from pacbayes_pymc.averaging.ensemble import Ensemble
from pacbayes_pymc.core.protocols import ClassWithData
from pacbayes_pymc.data.split import Split
from pacbayes_pymc.diagnostics.groups import groups_with_own_levels
from pacbayes_pymc.losses import Loss, Squared, _Automatic

# McAllester's bound divides by one less.
FEWEST_UNITS = 2
NOT_COPIED = "rows that are equal were not copied, which in data as coarse as these may not show"
_NOT_FROM_THE_RESPONSE = (
    "these responses shaped no column, row or prior (screening or encoding columns by them, SMOTE "
    "and priors centred on their means all break the bound)"
)
# The share of groups that have a level to themselves estimates how many new groups will.
_MOST_GROUPS_WITH_OWN_LEVELS = 0.1


def obstacle(ensemble: Ensemble, loss: Loss) -> str | None:
    """Say why the training rows give no certificate, if they do not."""
    for name, own in ensemble.classes.items():
        reason = own.provenance.obstacle or _group_parameters(ensemble, own)
        if loss._reads_density:
            reason = reason or own.provenance.density_obstacle(own.data.rows)
        if reason:
            return f"no theorem covers class {name!r}, because {reason}"
    if has_too_few_units(ensemble):
        return f"too few {'groups' if ensemble.split.grouped else 'rows'} are left to certify on"
    return None


def has_too_few_units(ensemble: Ensemble) -> bool:
    """Whether a bound needs more units than those that no class's own prior has seen."""
    split = ensemble.split
    return split.count(split.certified & countable_rows(ensemble)) < FEWEST_UNITS


def countable_rows(ensemble: Ensemble) -> np.ndarray:
    """Mark the table's rows that every class predicts as it would a new one."""
    countable = np.ones(ensemble.split.size, dtype=bool)
    for own in ensemble.classes.values():
        if own.provenance.uncertified is not None:
            countable &= ~own.provenance.uncertified
    return countable


def _group_parameters(ensemble: Ensemble, own: ClassWithData) -> str | None:
    """Parameters of a group's own say nothing of a new group, which is all that a bound is on."""
    split = ensemble.split
    if not split.grouped:
        return None
    for name, alone in groups_with_own_levels(own, split):
        if alone > max(1, _MOST_GROUPS_WITH_OWN_LEVELS * split.record_count):
            return (
                f"{name} gives groups parameters of their own, so a bound from these rows would "
                "not cover new groups (use fit.certify on held-out groups; or drop `groups`, for a "
                "certificate on new rows of the same groups)"
            )
    return None


def copies_note(ensemble: Ensemble) -> str | None:
    """Say that some training rows are copies, if they are."""
    split = ensemble.split
    if split.groups is not None and split.groups.labels is not None:
        if (named := split.groups.labels.nunique()) == split.record_count:
            return None
        return (
            f"Some groups hold copies of each other's rows, more than chance explains, so the "
            f"{named} groups count as {split.record_count}. If those are duplicates, drop them."
        )
    if split.records is None:
        return None
    copies = len(split.records) - split.record_count
    return (
        f"{copies} of the {len(split.records)} rows are copies of others, more than chance "
        "explains. The certificate counts each record once, but the posterior learns from every "
        "copy and may be too sure. If they are duplicates or oversampling, drop them. If they are "
        "distinct records, pass groups='rows'."
    )


def units(split: Split) -> str:
    """Name what a certificate counts."""
    if split.grouped:
        return "groups"
    return "records" if split.copies.any() else "rows"


def of_any_rows(ensemble: Ensemble, loss: Loss, split: Split) -> list[str]:
    """Return what every bound assumes of its units."""
    copied = split.copies.any()
    if split.grouped:
        merged = "; groups that share a record count as one" if copied else ""
        found = [
            "the groups are independent draws from the same distribution as new groups (each "
            f"counts the same, by the mean loss of its rows{merged})"
        ]
    elif copied:
        found = [
            "the distinct records are independent draws from the same distribution as new rows "
            "(copies count as one record)"
        ]
    else:
        found = [
            "the rows are independent draws from the same distribution as new rows, which later "
            "times and other places seldom are"
        ]
    if split.vouched:
        found.append("every row is a record of its own, whatever it equals (groups='rows')")
    return found + of_scores(ensemble, loss)


def of_scores(ensemble: Ensemble, loss: Loss) -> list[str]:
    """Return what every bound assumes of the way in which a row is scored."""
    found = []
    if loss._reads_density and not all(c.provenance.normalised for c in ensemble.classes.values()):
        found.append("the likelihood's logp includes its normalising constant")
    found += dict.fromkeys(x for own in ensemble.classes.values() for x in own.provenance.scope)
    if isinstance(loss, Squared):
        found.append(f"every response lies from {loss.low:.12g} to {loss.high:.12g}")
    return found


def of_training_rows(
    ensemble: Ensemble, loss: Loss, scale_price: float, piloted: bool
) -> tuple[str, ...]:
    """Return what a PAC-Bayes bound assumes."""
    found = of_any_rows(ensemble, loss, ensemble.split)
    if ensemble.has_ties:
        found.append(NOT_COPIED)
    for own in ensemble.classes.values():
        found += own.provenance.assumptions
        if own.prior and own.prior.summaries:
            shared = "groups" if ensemble.split.grouped else "rows"
            found.append(f"the past tasks share no {shared} with this one")
    found.append(_NOT_FROM_THE_RESPONSE)
    paid = ""
    if scale_price and isinstance(loss, _Automatic):
        paid = f" (the automatic {loss._size_name} is paid for with {scale_price:.1f} nats)"
    rate = ", a stated learning rate" if piloted else ""
    found.append(
        f"the settings, such as the loss{rate} and the seed, were not picked by their result{paid}"
    )
    return tuple(dict.fromkeys(found))
