"""Their third experiment: least squares on a Fourier basis, inside a Sobolev ball."""

import numpy as np
from common import options, show
from scipy.optimize import brentq

import bayesbag as bb

if __name__ == "__main__":
    chosen, rng = options(), np.random.default_rng(0)
    n, radius = 40 if chosen.quick else 200, 10
    # A product of two uniforms has density -log(x).
    x = rng.choice([-1, 1], n) * rng.random(n) * rng.random(n)
    y = np.sin(2 / (1 - x) + 2 / (1 + x)) + rng.normal(0, 0.1, n)
    k = np.arange(-n // 2, n // 2 + 1)

    def coefficients(x, y):
        # With b = (1 + k^2) a the ball is round, and the answer is a ridge regression.
        basis = np.exp(1j * np.outer(x, k)) / (1 + k**2)
        sizes, axes = np.linalg.eigh((basis.conj().T @ basis).real)
        sizes, pull = sizes.clip(0), axes.T @ (basis.real.T @ y)

        def excess(log_ridge):
            return np.linalg.norm(pull / (sizes + np.exp(log_ridge))) - radius

        log_ridge = brentq(excess, -30, 30) if excess(-30) > 0 else -30
        return axes @ (pull / (sizes + np.exp(log_ridge))) / (1 + k**2)

    space, bags = bb.spaces.SobolevBall(radius, order=2), 500 if chosen.quick else 10_000
    result = bb.bag(coefficients, (x, y), space=space, bags=bags, random_seed=1)
    show(result, chosen.figure, calls=n + 3 * bags)
