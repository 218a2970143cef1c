"""A program whose inputs arrive in stages, so that no step is taken again for a later input."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

from pytensor.graph.basic import Variable

from pacbayes_pymc.classes.pymc.interpreter.program import Program


class Staged(Program):
    """Each of the `stages` lists its inputs. The outputs must not be random."""

    def __init__(self, outputs: Sequence[Variable], stages: Sequence[Sequence[Variable]]) -> None:
        super().__init__(outputs)
        self._stages = stages
        places = dict(self._inputs)
        # A last place takes the inputs that nothing reads.
        self._initial.append(None)
        self._places = [[places.get(x, -1) for x in own] for own in stages]
        ready = {place: stage for stage, own in enumerate(self._places) for place in own}
        self._calls: list[list[Any]] = [[] for _ in stages]
        for function, _, sources, (first, *further), _ in self._steps:
            stage = max((ready.get(place, 0) for place in sources), default=0)
            ready |= dict.fromkeys([first, *further], stage)
            self._calls[stage].append((function, _getter(sources), first))
            if further:  # the first place holds all results, until it takes its own
                parts = reversed(list(enumerate([first, *further])))
                self._calls[stage] += [(itemgetter(k), _getter([first]), to) for k, to in parts]
        self.outputs = _getter(self._outputs)

    def __reduce__(self) -> Any:
        return Staged, (self._graph, self._stages)

    def after(self, stage: int, inputs: Sequence[Any], before: list[Any] | None) -> list[Any]:
        """Return all that is known after a stage, from which `outputs` picks those.

        The caller has to silence NumPy's warnings.
        """
        values = (before or self._initial).copy()
        for k, place in enumerate(self._places[stage]):
            values[place] = inputs[k]
        for function, arguments, target in self._calls[stage]:
            values[target] = function(*arguments(values))
        return values


def _getter(places: list[int]) -> Any:
    """Return a function that picks a sequence from a list, however few the places are."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))
