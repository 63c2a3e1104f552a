"""Soloff, Barber and Willett's first experiment: a deep regression tree, as a function."""

import numpy as np
from common import options, show
from sklearn.tree import DecisionTreeRegressor

import bayesbag as bb

if __name__ == "__main__":
    chosen, rng = options(), np.random.default_rng(0)
    n = 100 if chosen.quick else 500
    x, points, row = rng.random((n, 40)), rng.random((1000, 40)), np.arange(1, n + 1)
    y = np.sin(x / np.arange(1, 41)).sum(1)
    y += (row % 3 == 1) * rng.uniform(-0.25, 0.25, n) + (row % 4 == 1) * rng.random(n)
    y = (y - y.min()) / np.ptp(y)

    def tree(x, y, seed):
        return DecisionTreeRegressor(max_depth=50, random_state=seed).fit(x, y).predict(points)

    space, bags = bb.spaces.BoundedFunctions(0, 1), 300 if chosen.quick else 10_000
    show(bb.bag(tree, (x, y), space=space, bags=bags, random_seed=1), chosen.figure, calls=n + bags)
