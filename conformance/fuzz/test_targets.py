"""The targets on their seeds, which needs no atheris."""

import random

import pytest

from conformance.fuzz import mutation
from conformance.fuzz.targets import TARGETS


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_a_target_takes_its_seeds_and_survives_them_cut_short_or_changed(target):
    chance = random.Random(0)
    for seed in target.seeds:
        target.check(target.read(seed))
        target.run(seed[: len(seed) // 2])
        if mutate := mutation.BY_FORM.get(target.form):
            target.run(mutate(target, seed, chance, lambda piece: piece[::-1]))
