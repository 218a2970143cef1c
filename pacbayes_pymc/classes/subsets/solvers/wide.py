"""A term of many columns, such as a factor, integrated out of the scores once for all subsets."""

from functools import cached_property

import numpy as np

from pacbayes_pymc.classes.subsets.compiled import gaussian
from pacbayes_pymc.classes.subsets.compiled.space import Space

# With fewer columns, eliminating them anew for each subset is as quick.
_WIDE = 24


class WideTerm:
    """Small models that score as the whole does, for a prior that is a ridge.

    In each, one empty column stands for the term, and adds nothing to a score.

    Attributes
    ----------
    space
        The subsets, over those models' columns.
    term
        The term's place among the free ones, or −1 for the forced columns together.
    without
        The model of the subsets that lack the term.
    """

    def __init__(self, model: gaussian.GaussianModel, space: Space, term: int) -> None:
        self._model = model
        self.term = term
        start, stop = np.append(0, space.starts)[term + 1 : term + 3]
        self._own = np.arange(start, stop)
        self._kept = np.r_[: start + 1, stop : len(model.matrix) + 1]
        starts = np.where(space.starts > start, space.starts - (stop - start - 1), space.starts)
        self.space = space._replace(starts=starts)
        whole = np.vstack([model.matrix, np.append(model.matrix[:, -1], model.total)])
        self._square = whole[np.ix_(self._kept, self._kept)]
        self.without = self._small(self._square.copy())

    @classmethod
    def of(cls, model: gaussian.GaussianModel, space: Space) -> "WideTerm | None":
        """Return the widest term, if that pays."""
        widths = np.diff(space.starts, prepend=0)
        if not model.ridge[0] > 0 or widths.max() < _WIDE:
            return None
        return cls(model, space, int(widths.argmax()) - 1)

    def _small(self, square: np.ndarray) -> gaussian.GaussianModel:
        """Make a model of the second moments of the kept columns and the response."""
        model = self._model
        place = self._own[0]
        square[place] = square[:, place] = 0
        extra = model.extra[self._kept[:-1]]
        extra[place] = 0
        precision = model.precision[self._kept[:-1]]
        precision[place] = 1
        return model._replace(
            matrix=square[:-1].copy(), total=square[-1, -1], extra=extra, precision=precision
        )

    @cached_property
    def by_node(self) -> list[gaussian.GaussianModel]:
        """For each node, the model of the subsets that have it. One eigenbasis serves all."""
        model = self._model
        own = self._own
        units = model.precision[own, None] ** -0.5
        values, basis = np.linalg.eigh(model.matrix[np.ix_(own, own)] * units * units.T)
        crossed = basis.T @ (units * model.matrix[np.ix_(own, self._kept)])
        found = []
        for node, ridge in enumerate(model.ridge):
            pivots = np.maximum(values, 0) + ridge
            square = self._square - crossed.T @ (crossed / pivots[:, None])
            square[-1, -1] += model.extra[own].sum()
            gain = len(own) * model.penalty[node] - np.log(pivots).sum() / 2 + np.log(units).sum()
            one = slice(node, node + 1)
            found.append(
                self._small(square)._replace(
                    ridge=model.ridge[one],
                    kept=model.kept[one],
                    penalty=model.penalty[one],
                    log_nodes=model.log_nodes[one] + gain,
                )
            )
        return found

    def score_table(self, subsets: np.ndarray) -> np.ndarray:
        """Return subsets × nodes of scores."""
        present = subsets[:, self.term] if self.term >= 0 else np.ones(len(subsets), dtype=bool)
        scores = np.empty((len(subsets), len(self.by_node)))
        scores[~present] = gaussian.score_table(self.without, self.space, subsets[~present])
        having = subsets[present]
        columns = [gaussian.score_table(own, self.space, having) for own in self.by_node]
        scores[present] = np.hstack(columns)
        return scores
