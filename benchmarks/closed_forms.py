"""10,000 bags of a conjugate regression, beside a NumPy loop that resamples and solves."""

import numpy as np

from benchmarks.tools import timed

BAGS = 10_000


def _loop(x, y, rng):
    fits = []
    for _ in range(BAGS):
        rows = rng.integers(len(y), size=len(y))
        a, b = x[rows], y[rows]
        covariance = np.linalg.inv(a.T @ a + 0.01 * np.eye(a.shape[1]))
        mean = covariance @ (a.T @ b)
        scale = 1 + (b @ b - mean @ (a.T @ b)) / 2
        fits.append((mean, np.sqrt(np.diag(covariance) * scale / (1 + len(b) / 2))))
    return np.array(fits).transpose(1, 2, 0)


def _intervals(means, scales, degrees):
    from scipy.optimize import brentq
    from scipy.special import stdtr

    return [
        brentq(
            lambda x, m=m, s=s, q=q: stdtr(degrees, (x - m) / s).mean() - q,
            m.min() - 1,
            m.max() + 1,
            xtol=1e-6,
        )
        for m, s in zip(means, scales, strict=True)
        for q in (0.055, 0.945)
    ]


def regression():
    import bayesbag as bb

    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 10))
    y, prior = x.sum(1) + rng.normal(size=1000), bb.conjugate.NormalInverseGamma()
    ours, _ = timed(
        lambda: bb.sample(bb.conjugate.LinearRegression(x, y, prior=prior), bags=BAGS).summary(), 10
    )
    loop, fits = timed(lambda: _loop(x, y, rng), 3)
    both = loop + timed(lambda: _intervals(*fits, 1002), 3)[0]
    yield {
        "ours with summary, s": ours,
        "loop alone, s": loop,
        "ratio": loop / ours,
        "loop with intervals, s": both,
        "its ratio": both / ours,
    }
