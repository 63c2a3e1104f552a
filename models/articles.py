"""How many articles do doctoral students publish? The counts vary more than a Poisson allows.

python models/articles.py
bayesbag sample models/articles.py models/data/articles.csv
bayesbag compare models/articles.py models/data/articles.csv
"""

from workloads import articles, table

import bayesbag as bb


def model(data):
    return articles(data)


def models(data):
    return {"poisson": articles(data), "negative binomial": articles(data, negative_binomial=True)}


if __name__ == "__main__":
    print(bb.sample(model(table("articles")), random_seed=1))
