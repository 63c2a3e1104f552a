"""Their fourth experiment: the softmax of 100 column sums, in total variation."""

import numpy as np
from common import options, show
from scipy.special import softmax

import bayesbag as bb


def weights(votes, counts):
    return softmax(counts @ votes, axis=1)


def long_run(votes, rng, bags):
    """The out-of-bag estimate by hand, from so many bags that its bias is a few percent."""
    omitting, total, omitted = 0, 0, 0
    for _ in range(bags // 2000):
        keys = rng.random((2000, len(votes)))
        held = (keys < np.median(keys, 1, keepdims=True)).astype(float)
        outputs = weights(votes, held)
        total, omitting, omitted = (
            total + outputs.sum(0),
            omitting + (1 - held).T @ outputs,
            omitted + (1 - held).sum(0),
        )
    return np.mean((np.abs(total / bags - omitting / omitted[:, None]).sum(1) / 2) ** 2)


if __name__ == "__main__":
    chosen, rng = options(), np.random.default_rng(0)
    # Softmax is unstable only where the leading columns nearly tie, so draw until they do.
    while True:
        votes = (rng.random((200, 20) if chosen.quick else (2000, 100)) < 0.2).astype(float)
        if np.ptp(np.sort(votes.sum(0))[-2:]) <= 1:
            break

    def bagged(bags):
        space = bb.spaces.Simplex(votes.shape[1])
        return bb.bag(weights, votes, space=space, vectorized=True, bags=bags, random_seed=1)

    show(bagged(1000 if chosen.quick else 10_000), chosen.figure)
    paired = bagged(1000).stability(method="paired").bagged_mean_square
    reference = long_run(votes, rng, 100_000 if chosen.quick else 1_000_000)
    print(f"paired, 1,000 bags      {paired:.3g}\nlong independent run    {reference:.3g}")
    assert abs(paired / reference - 1) < 0.15
