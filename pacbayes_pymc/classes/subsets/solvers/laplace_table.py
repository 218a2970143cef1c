"""A normalised distribution over subsets and nodes, from their Laplace approximations."""

from dataclasses import dataclass

import numpy as np

from pacbayes_pymc.classes.subsets.compiled.space import Space
from pacbayes_pymc.classes.subsets.priors.model_prior import ModelPrior, all_subsets
from pacbayes_pymc.classes.subsets.solvers.reversible_jump import ReversibleJump
from pacbayes_pymc.core.weights import choose, log_of, log_sum, normalise, resample

# So many subsets show where the posterior lies, and those so many nats behind the best do not.
_LEADING = 64
_FAR_BEHIND = 25.0
# All subsets are scored at no more nodes than this, and for a preview than the second number.
_NODES = 5
_ROUGH_NODES = 2
# A node with less of the leading subsets' weight is not among them.
_LIGHT_NODE = 0.01
# This share of the draws follows the probabilities' square roots, for what the stand-in underrates.
_DEFENSIVE_SHARE = 0.08


@dataclass(frozen=True, eq=False)
class Listing:
    """Subsets with their log priors."""

    subsets: np.ndarray
    log_priors: np.ndarray

    @classmethod
    def of(cls, prior: ModelPrior, space: Space, most_terms: int) -> "Listing | None":
        """Return all that the prior allows, unless there are too many terms to go through."""
        terms = len(space.log_odds)
        if terms > most_terms and not len(space.listed):
            return None
        subsets = space.listed if len(space.listed) else all_subsets(np.arange(2**terms), terms)
        log_priors = prior.log_weights_within(space, subsets)
        allowed = np.isfinite(log_priors)
        return cls(subsets[allowed], log_priors[allowed])

    def leading(self, walker: ReversibleJump) -> "Listing":
        """Return the best few, as judged at a low and a high node."""
        nodes = np.unique([walker.nodes // 4, walker.nodes // 2])
        scores = walker.laplace(self.subsets, nodes).max(axis=1) + self.log_priors
        best = np.argsort(-scores, kind="stable")[:_LEADING]
        best = np.sort(best[scores[best] >= scores.max() - _FAR_BEHIND])
        return Listing(self.subsets[best], self.log_priors[best])


def _defended(scores: np.ndarray, axis: int = 0) -> np.ndarray:
    flatter = _DEFENSIVE_SHARE * normalise(scores / 2, axis)
    return (1 - _DEFENSIVE_SHARE) * normalise(scores, axis) + flatter


class LaplaceTable:
    """If some subsets are known to be `leading`, all are scored only at the nodes that suit those.

    Attributes
    ----------
    chances
        Of each subset in the `listing`.
    """

    def __init__(
        self,
        walker: ReversibleJump,
        listing: Listing,
        leading: Listing | None = None,
        rough: bool = False,
    ) -> None:
        self.walker = walker
        self.listing = listing
        self._node_shares = np.zeros((len(listing.subsets), walker.nodes))
        if leading is None or len(leading.subsets) == len(listing.subsets):
            scores = self._scored(np.arange(len(listing.subsets)))
        else:
            nodes = self._heavy_nodes(leading, _ROUGH_NODES if rough else _NODES)
            scores = walker.laplace(listing.subsets, nodes)
        scores = log_sum(scores, axis=1) + listing.log_priors
        # If the stand-in has failed, no draw will have weight, and the trial shows it.
        self.chances = _defended(scores if np.isfinite(scores.max()) else listing.log_priors)

    def _heavy_nodes(self, leading: Listing, most: int) -> np.ndarray:
        scores = self.walker.laplace(leading.subsets, np.arange(self.walker.nodes))
        by_node = log_sum(scores + leading.log_priors[:, None], axis=0)
        heavy = np.flatnonzero(by_node >= by_node.max() + np.log(_LIGHT_NODE))
        step = -(-len(heavy) // most)
        return heavy[step // 2 :: step]

    def _scored(self, places: np.ndarray) -> np.ndarray:
        """Score some subsets at all nodes, and keep the nodes' shares."""
        scores = self.walker.laplace(self.listing.subsets[places], np.arange(self.walker.nodes))
        usable = np.isfinite(scores.max(axis=1, keepdims=True))
        self._node_shares[places] = _defended(np.where(usable, scores, 0.0), axis=1)
        return scores

    def draw(self, size: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Return places of subsets, nodes, and ln(prior/chance). Equal states are neighbours."""
        places = resample(self.chances, size, rng)
        distinct = np.unique(places)
        self._scored(distinct[~self._node_shares[distinct].any(axis=1)])
        nodes = choose(self._node_shares[places], rng)
        nodes = nodes[np.lexsort((nodes, places))]
        chances = self.chances[places] * self._node_shares[places, nodes]
        return places, nodes, self.listing.log_priors[places] - log_of(chances)
