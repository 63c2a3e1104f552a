"""A seeded sample of models/sweep.py."""

import numpy as np
import pymc as pm
import pytest
import sweep
from bambi.defaults.families import BUILTIN_FAMILIES
from distributions import ALIASES, BASE_CLASSES, DISTRIBUTIONS
from regression_cases import BAMBI_RESPONSES

ROLES = [role for role in sweep.ROLES if role not in sweep.REGRESSION_ROLES]
NAMES = np.random.default_rng(1).choice(sorted(DISTRIBUTIONS), (len(ROLES), 2), replace=False)


def test_it_has_every_distribution():
    assert set(pm.distributions.__all__) - BASE_CLASSES - ALIASES <= set(DISTRIBUTIONS)
    assert set(BUILTIN_FAMILIES) <= set(BAMBI_RESPONSES)


@pytest.mark.parametrize(
    ("name", "role"),
    [(str(name), role) for role, names in zip(ROLES, NAMES, strict=True) for name in names],
)
def test_a_sample(name, role):
    for outcome in sweep.outcomes(name, role).values():
        assert outcome == "right" or outcome.startswith("refused")


def test_it_catches_a_wrong_answer():
    model, y, (mean, sd, evidence) = sweep.as_likelihood("Normal", missing=False)
    wrong = (mean + 0.1 * sd, sd, evidence + 0.1)
    for check in (sweep.check_sample, sweep.check_compare):
        assert check(model, y, wrong).startswith("WRONG")


def test_a_density_that_raises_far_from_its_start():
    assert sweep.check_sample(*sweep.as_likelihood("KroneckerNormal", missing=False)) == "right"
