"""Whether a page shows what its code prints, within Monte Carlo error.

On the machine that printed a page, its seed gives the same text again. Elsewhere a last digit may
differ, and a sampler amplifies that until it is another run. So where a text differs, the page is
run again with other random numbers, which shows how far each of its words and numbers can vary.
"""

import re
import warnings
from collections import Counter
from contextlib import contextmanager
from decimal import Decimal
from difflib import SequenceMatcher

import numpy as np
import pymc as pm
import pytest

from examples.manual import BLOCK, run
from pacbayes_pymc.core.execution import Seed

NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e[+-]\d+)?")
TOKEN = re.compile(rf"{NUMBER.pattern}|\w+|\S")
# These streams only shuffle the rows, which comes out the same on any machine.
SHUFFLES = {("reserved",), ("folds",)}
MOST_RERUNS = 12
# A number may lie so many of the runs' ranges from their middle. After all reruns that is about ten
# standard deviations, so that none of the manual's thousand numbers should fail by chance.
RANGES = 3
# What involves no draws still depends on where an optimiser stops.
PRECISION = 1e-4


@contextmanager
def other_draws(rerun):
    rng, sample = Seed.rng, pm.sample

    def other_rng(seed, *keys):
        return rng(seed, *keys) if keys in SHUFFLES else rng(seed, *keys, "rerun", rerun)

    def other_sample(**options):
        return sample(**options | {"random_seed": 1000 + rerun})

    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr(Seed, "rng", other_rng)
        patch.setattr(pm, "sample", other_sample)
        yield


def outputs(text):
    return [output for _, output in BLOCK.findall(text)]


def wording(tokens):
    return ["0" if NUMBER.fullmatch(token) else token for token in tokens]


def agrees(token, found):
    """Whether some run has this word, or this number lies among those of the runs."""
    if not found or not NUMBER.fullmatch(token):
        return bool(found)
    values, last_digit = np.array(found, float), 10.0 ** Decimal(token).as_tuple().exponent
    allowed = RANGES * np.ptp(values) + last_digit + PRECISION * abs(values).max()
    return abs(float(token) - values.mean()) <= allowed


def differences(shown, printed):
    """Describe each place where one output is unlike all that were printed. Spaces do not count."""
    tokens = TOKEN.findall(shown)
    found, added = [[] for _ in tokens], Counter()
    for own in map(TOKEN.findall, printed):
        matcher = SequenceMatcher(None, wording(tokens), wording(own), autojunk=False)
        for change, start, stop, own_start, own_stop in matcher.get_opcodes():
            added[start] += change == "insert"
            if change == "equal":
                for values, token in zip(found[start:stop], own[own_start:own_stop], strict=True):
                    values.append(token)

    def up_to(stop):
        return repr(" ".join(tokens[max(0, stop - 6) : stop]))

    return [
        f"{up_to(place + 1)} ends otherwise: {' '.join(values) or 'in other words'}"
        for place, values in enumerate(found)
        if not agrees(tokens[place], values)
    ] + [f"more follows {up_to(place)}" for place, runs in added.items() if runs == len(printed)]


def outdated(page, text, figures):
    """Compare a page with the `text` of one run, and with more runs for as long as they differ."""
    shown, runs = outputs(page.read_text(encoding="utf-8")), [outputs(text)]
    while True:
        found = [
            x for own, *printed in zip(shown, *runs, strict=True) for x in differences(own, printed)
        ]
        if not found or len(runs) > MOST_RERUNS:
            return found
        with other_draws(len(runs)):
            runs.append(outputs(run(page, figures)[0]))
