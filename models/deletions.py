"""Delete each row in turn, select again with new bags, and count the choices overturned."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import bayesbag as bb

DATA = Path(__file__).parent / "data"


def overturned(name, smaller_eps, bags, step):
    data = pd.read_csv(DATA / f"{name}.csv").drop(columns="country", errors="ignore")
    whole = bb.select("y ~ .", data, bags=bags, random_seed=0)
    sets = [whole.stable_set(eps) for eps in (None, *smaller_eps)]
    names, decisions = [set(each.models) for each in sets], whole.inclusion()["decision"]
    # The guarantee is for bags of the same size with and without the row.
    scheme = type(whole.scheme)(int(whole.counts[0].sum()))
    apart, turned = [], []
    for row in data.index[::step]:
        other = bb.select("y ~ .", data.drop(row), bags=bags, scheme=scheme, random_seed=row + 1)
        apart.append(
            [
                ours.isdisjoint(other.stable_set(each.eps).models)
                for ours, each in zip(names, sets, strict=True)
            ]
        )
        turned.append((decisions + other.inclusion()["decision"]).isin(["inout", "outin"]))
    for each, share in zip(sets, np.mean(apart, 0), strict=True):
        both = (share + each.measured) / 2
        error = np.hypot(each.measured_mcse, np.sqrt(both * (1 - both) / len(apart)))
        print(
            f"{name}, eps {each.eps:.2g}: {each.size:,} models; no overlap stated "
            f"{each.measured:.2f} ± {each.measured_mcse:.2f}, found {share:.2f}"
        )
        assert share <= each.measured + 3 * error
    print(
        f"{name}: no term turns between in and out for over {np.mean(turned, 0).max():.0%} of rows"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="few bags, and every twelfth row")
    bags, step = (32, 12) if parser.parse_args().quick else (1000, 1)
    overturned("uscrime", (0.004, 0.002, 0.0005), bags, step)
    overturned("growth", (), bags, step)
