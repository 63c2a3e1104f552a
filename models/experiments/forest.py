"""Bagging helps a tree, helps more with random feature subsets, and leaves a linear fit alone."""

import numpy as np
from common import options
from sklearn.datasets import make_regression
from sklearn.model_selection import train_test_split
from sklearn.tree import DecisionTreeRegressor

import bayesbag as bb


def tree(points, features=None):
    def predict(x, y, seed):
        model = DecisionTreeRegressor(max_depth=10, max_features=features, random_state=seed)
        return model.fit(x, y).predict(points)

    return predict


def held_out_errors(rows, bags):
    x, y = make_regression(rows, 40, n_informative=10, shuffle=False, random_state=0)
    x, points, y, truth = train_test_split(x, y, test_size=0.2, random_state=42)
    print("Squared error over the variance of the held-out y: all the data, one bag, bagged")
    for name, fn in {
        "tree": tree(points),
        "tree, a third of the features": tree(points, 1 / 3),
        "linear in the data": lambda x, y: points @ (x.T @ y) / len(y),
    }.items():
        result = bb.bag(fn, (x, y), scheme="bootstrap", bags=bags, random_seed=1)
        errors = [
            np.mean((fit - truth) ** 2) / truth.var()
            for fit in (result.standard, result.outputs, result.value)
        ]
        print(f"  {name:32}", *(f"{error:.3f}" for error in errors))


def variance_formula(rows, datasets):
    points, slopes = np.random.default_rng(0).normal(size=(200, 10)), np.linspace(0, 1, 10)

    def simulate(rng):
        x = rng.normal(size=(rows, 10))
        return x, x @ slopes + rng.normal(size=rows)

    for features in (None, 1 / 3):
        fn, shared = tree(points, features), {"scheme": "bootstrap", "progressbar": False}
        parts = bb.bias_variance(
            fn, simulate, points @ slopes, datasets=datasets, bags=20, random_seed=1, **shared
        )
        fresh = [
            bb.bag(fn, simulate(rng), bags=100, random_seed=rng, **shared).outputs
            for rng in np.random.default_rng(2).spawn(datasets)
        ]
        print(f"\nmax_features={features}\n{parts}")
        for bags in (1, 10, 100):
            measured = np.array(fresh)[:, :bags].mean(1).var(0, ddof=1).mean()
            print(
                f"  variance at {bags:3} bags: predicted {parts.variance_at(bags):.3f}, measured "
                f"{measured:.3f}"
            )
            assert abs(parts.variance_at(bags) / measured - 1) < 1.5 / datasets**0.5


if __name__ == "__main__":
    quick = options().quick
    held_out_errors(*(500, 16) if quick else (5000, 100))
    variance_formula(*(50, 16) if quick else (300, 100))
