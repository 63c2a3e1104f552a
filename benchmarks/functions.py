"""``bb.bag`` beside scikit-learn's and SciPy's own resampling."""

import numpy as np

from benchmarks.tools import CORES, timed


def against_libraries():
    from scipy.stats import bootstrap
    from sklearn.datasets import make_regression
    from sklearn.ensemble import BaggingRegressor
    from sklearn.tree import DecisionTreeRegressor

    import bayesbag as bb

    x, y = make_regression(5000, 40, n_informative=10, random_state=0)
    x, points, y = x[:4000], x[4000:], y[:4000]

    def tree(x, y, sample_weight, seed):
        model = DecisionTreeRegressor(max_depth=10, random_state=seed)
        return model.fit(x, y, sample_weight).predict(points)

    for scheme, share in (("bootstrap", 1.0), ("subbag", 0.5)):
        forest = BaggingRegressor(
            DecisionTreeRegressor(max_depth=10),
            200,
            max_samples=share,
            bootstrap=share == 1,
            n_jobs=CORES,
        )
        theirs = timed(lambda forest=forest: forest.fit(x, y).predict(points), 3)[0]
        ours = timed(lambda scheme=scheme: bb.bag(tree, (x, y), scheme=scheme, bags=200).value, 3)[
            0
        ]
        yield {
            "task": f"200 trees, {scheme}",
            "ours s": ours,
            "theirs s": theirs,
            "ratio": theirs / ours,
        }

    def means(values, counts):
        return counts @ values / len(values)

    for rows in (1000, 10_000):
        values = np.random.default_rng(0).exponential(size=rows)
        ours = timed(
            lambda v=values: np.quantile(
                bb.bag(means, v, scheme="bootstrap", bags=10_000, vectorized=True).outputs,
                [0.025, 0.975],
            ),
            5,
        )[0]
        theirs = timed(
            lambda v=values: bootstrap((v,), np.mean, n_resamples=10_000, method="percentile"), 5
        )[0]
        yield {
            "task": f"10,000 means of {rows:,} rows",
            "ours s": ours,
            "theirs s": theirs,
            "ratio": theirs / ours,
        }
