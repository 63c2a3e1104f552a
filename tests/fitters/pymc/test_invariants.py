"""Each invariant of models/invariants.py, on a sample of the cases that models/sweep.py runs."""

import invariants
import pytest
from regression_cases import make_case

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(
    scope="module",
    params=[
        ("ZeroInflatedPoisson", False, "compare"),
        ("Dirichlet", False, "sample"),
        ("bambi.negativebinomial", True, "sample"),
        ("bambi.cumulative", False, "compare"),
    ],
    ids=lambda parameters: "-".join(map(str, parameters)),
)
def experiment(request):
    name, has_groups, verb = request.param
    return invariants.Experiment(make_case(name, has_groups), verb)


@pytest.mark.parametrize("check", invariants.CHECKS)
def test_invariant(experiment, check):
    check(experiment)


def test_the_checks_catch_a_wrong_prediction_and_score():
    experiment = invariants.Experiment(make_case("Poisson", False), "sample")
    experiment.means.values[:] *= 1.1
    experiment.scores["bagged"] += 0.01
    for check in invariants.CHECKS[:3]:
        with pytest.raises(AssertionError):
            check(experiment)
