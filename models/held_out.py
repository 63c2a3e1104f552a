"""Bagged and standard leave-one-out scores on public data, at default settings."""

import sys

import workloads
from workloads import table

import bayesbag as bb


def regression(formula, name):
    model = bb.conjugate.LinearRegression.from_formula(formula, table(name), missing="drop")
    return bb.sample(model, random_seed=1)


def selection(formula, name):
    return bb.select(formula, table(name), random_seed=1)


def in_pymc(name, **options):
    return bb.sample(getattr(workloads, name)(table(name)), random_seed=1, **options)


QUICK = {
    ("newcomb", "Normal"): lambda: bb.sample(
        bb.conjugate.Normal(table("newcomb").dat), random_seed=1
    ),
    ("airquality", "Regression of ozone"): lambda: regression("Ozone ~ Wind + Temp", "airquality"),
    ("training", "Regression of earnings"): lambda: regression("re78 ~ .", "training"),
    ("mtcars", "Selection from 10 terms"): lambda: selection("mpg ~ .", "mtcars"),
}
SLOW = {
    ("uscrime", "Selection from 15 terms"): lambda: selection("y ~ .", "uscrime"),
    ("growth", "Search of 41 terms"): lambda: selection("y ~ . - country", "growth"),
    ("birthwt", "Logistic selection from 8 terms"): lambda: selection("low ~ . - bwt", "birthwt"),
    ("articles", "Poisson regression"): lambda: in_pymc("articles"),
    ("wells", "Logistic regression"): lambda: in_pymc("wells"),
    ("stackloss", "Student t regression"): lambda: in_pymc("stackloss"),
    ("faithful", "Mixture of two normals"): lambda: in_pymc("faithful"),
    ("radon", "Hierarchy, by home"): lambda: in_pymc("radon"),
    ("radon", "Hierarchy, by county"): lambda: in_pymc("radon", groups=table("radon").county),
}

if __name__ == "__main__":
    print("| Data | Model | Units | Bagged | Standard | Difference | Its mcse |")
    print("|---" * 7 + "|")
    for (data, model), fit in (QUICK if "--quick" in sys.argv else QUICK | SLOW).items():
        score = fit().score()
        bagged, standard, _ = score.summary()["score"]
        print(
            f"| {data} | {model} | {len(score.table):,} | {bagged:,.1f} | {standard:,.1f} | "
            f"{score.difference:+.1f} ± {score.difference_se:.1f} | "
            f"{score.mcse['difference']:.1f} |"
        )
