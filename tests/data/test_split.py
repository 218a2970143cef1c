"""The order of the records, its prefixes and its folds."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pacbayes_pymc.data.split import ReservedRows, Split


def shuffled(records, seed):
    return Split.shuffled(
        records.max() + 1, records, ReservedRows(), None, np.random.default_rng(seed)
    )


@given(st.lists(st.integers(1, 4), min_size=2, max_size=30), st.integers(2, 6), st.booleans())
def test_no_cut_parts_a_record_and_folds_are_even(sizes, count, stratified):
    records = np.repeat(np.arange(len(sizes)), sizes)
    split = shuffled(records, 0)
    strata = records % 3 if stratified else np.zeros_like(records)
    folds = split.folds(count, strata if stratified else None)
    for cut in (folds, split.first(count)):
        assert len(set(zip(records, cut, strict=True))) == len(sizes)
    assert split.count(split.first(count)) == min(count, len(sizes))
    for stratum in np.unique(strata):
        dealt = [split.count((folds == fold) & (strata == stratum)) for fold in range(count)]
        assert np.ptp(dealt) <= 1


def test_folds_follow_the_seed():
    first, again, other = (shuffled(np.arange(40), seed).folds(5) for seed in (0, 0, 1))
    assert (first == again).all()
    assert (first != other).any()
