"""Reading the columns of a user's table."""

import numpy as np
import pytest

import pacbayes_pymc as pb
from pacbayes_pymc.data.table import Table


@pytest.mark.parametrize("dtype", [float, object])
def test_infinity_is_allowed_only_where_asked_and_nan_never(dtype):
    columns = {"upper": [1, np.inf, -np.inf], "gap": [1, np.inf, np.nan]}
    table = Table({name: np.array(values, dtype) for name, values in columns.items()})
    assert len(table.require(["upper"], infinite={"upper"})) == 3
    with pytest.raises(pb.PacBayesError, match=r"'upper' \(2\)"):
        table.require(["upper"], infinite={"gap"})
    with pytest.raises(pb.PacBayesError, match=r"'gap' \(1\)"):
        table.require(["gap"], infinite={"gap"})
