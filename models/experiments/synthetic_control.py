"""Their second experiment: West Germany as a mixture of 16 countries.

The predictors follow Abadie, Diamond and Hainmueller (2015). As there, the predictors' weights V
are chosen on 1971-1990, and they are then held fixed across bags.

    python models/experiments/synthetic_control.py germany.csv

docs/experiments.md says where that file is published.
"""

import numpy as np
import pandas as pd
from common import options, show
from pysyncon import Synth

import bayesbag as bb

TREATED = "West Germany"


def predictors(panel, first_year, investment):
    decade = panel.query("@first_year <= year < @first_year + 10").groupby("country")
    schooling = panel.query("year in (@first_year - 1, @first_year + 4)").groupby("country")[
        "schooling"
    ]
    table = decade[["gdp", "trade", "infrate", "industry"]].mean()
    return table.assign(
        schooling=schooling.mean(), investment=panel[investment].xs(1980, level="year")
    )


def fitted(panel, table, controls, years, importance=None):
    gdp, synth = panel["gdp"].unstack("country").loc[years], Synth()
    x0, x1 = table.loc[controls].T, table.loc[TREATED]
    synth.fit(X0=x0, X1=x1, Z0=gdp[controls], Z1=gdp[TREATED], custom_V=importance)
    return synth


if __name__ == "__main__":
    chosen = options("a CSV file with a row for each country and year")
    panel = pd.read_csv(chosen.data).set_index(["country", "year"])
    table = predictors(panel, 1981, "invest80")
    controls = table.index.drop(TREATED)
    importance = fitted(panel, predictors(panel, 1971, "invest70"), controls, range(1981, 1991)).V

    def weights(countries):
        synth = fitted(panel, table, countries.index, range(1960, 1990), importance)
        found = np.clip(synth.W, 0, None)
        return pd.Series(found / found.sum(), countries.index).reindex(controls, fill_value=0)

    space, bags = bb.spaces.Simplex(16, metric="l2"), 200 if chosen.quick else "all"
    result = bb.bag(weights, table.loc[controls], space=space, bags=bags, random_seed=1)
    print(result)
    show(result, chosen.figure, calls=16)
