"""Classes that were bound to rows from a file."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pacbayes_pymc.averaging.ensemble import ByClass, Ensemble, OwnData
from pacbayes_pymc.io.text_labels import restated, texts_in


class ReopenedEnsemble(Ensemble):
    """Recognises in new rows the labels of which the file kept only the text."""

    @cached_property
    def _texts(self) -> dict[Any, frozenset[str]]:
        texts = {}
        for own in self.data.values():
            for name, values in own.source.items():
                has_labels = np.ndim(values) == 1 and values.dtype.kind == "O"
                texts[name] = texts_in(pd.Series(values).unique() if has_labels else ())
        return texts

    def read(self, data: object, response: bool, new_groups: bool = False) -> ByClass:
        if data is not None and not isinstance(data, OwnData):
            data = restated(data, self._texts)
        return super().read(data, response, new_groups)
