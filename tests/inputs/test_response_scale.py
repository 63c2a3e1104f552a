"""The log Jacobian of a transformed response, against analytic derivatives."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from bayesbag.inputs.response_scale import ResponseScale, compute_response_scale, merge_scales

POSITIVE = np.append(np.random.default_rng(0).lognormal(size=50), [1e-200, 1e-12, 1e9])
UNIT = np.array([1e-9, 0.2, 0.5, 1 - 1e-7])
SIGNED = np.array([-2.0, -1, 0, 1, 3])


def compute_scale(transform, fitted, new=None):
    new_table = None if new is None else pd.DataFrame({"y": new})
    return compute_response_scale(
        "f(y)",
        lambda table: transform(table.y),
        pd.DataFrame({"y": fitted}),
        new_table,
        lambda _: 1,
    )


@pytest.mark.parametrize(
    ("transform", "derivative", "values"),
    [
        (np.log, lambda y: 1 / y, POSITIVE),
        (np.sqrt, lambda y: 0.5 / y**0.5, POSITIVE),
        (np.log1p, lambda y: 1 / (1 + y), np.append(POSITIVE, 0)),
        (lambda y: np.log(y + 1), lambda y: 1 / (1 + y), POSITIVE),
        (lambda y: 1 / y, lambda y: y**-2, POSITIVE[:50]),
        (lambda y: (y - 7) / 1000, lambda y: 0 * y + 1e-3, POSITIVE),
        (lambda y: np.log(y - 1e6), lambda y: 1 / (y - 1e6), 1e6 + POSITIVE[:50]),
        (logit, lambda y: 1 / (y * (1 - y)), UNIT),
        (np.arcsinh, lambda y: (1 + y**2) ** -0.5, SIGNED),
    ],
)
def test_the_log_jacobian_is_that_of_the_analytic_derivative(transform, derivative, values):
    expected = np.log(derivative(values))
    scale = compute_scale(transform, values)
    assert scale.name == "y"
    assert np.allclose(scale.log_jacobian, expected, rtol=0, atol=1e-4)
    new_scale = compute_scale(transform, values[:3], values[::-1])
    assert np.allclose(new_scale.log_jacobian, expected[::-1], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("transform", "values"),
    [
        (np.abs, SIGNED - 0.25),
        (np.round, SIGNED),
        (np.sin, np.array([0.0, 1, 6])),
        (lambda y: y**3, SIGNED),
        (lambda y: y.clip(upper=2), SIGNED),
        (np.sqrt, SIGNED + 2),
    ],
)
def test_any_other_transform_keeps_its_own_name(transform, values):
    assert compute_scale(transform, values) == ResponseScale("f(y)")


def test_a_new_row_outside_the_monotone_range_is_refused():
    with pytest.raises(ValueError, match=r"Row 1 has y = -2, where 'f\(y\)' is not smooth"):
        compute_scale(np.square, UNIT[1:], [1.0, -2.0])


def test_models_of_the_same_observations_share_one_scale():
    log_scale = compute_scale(np.log, UNIT)
    assert merge_scales([ResponseScale("log_y"), log_scale]) is log_scale
    assert merge_scales([log_scale, compute_scale(np.sqrt, UNIT)]) == ResponseScale("f(y)")
