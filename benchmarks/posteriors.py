"""``bb.sample`` beside an expert's nutpie loop, and ``bb.compare`` beside PyMC's SMC."""

import logging

from benchmarks.expert import NutpieLoop
from benchmarks.tools import CORES, in_fresh_process, timed, workload
from benchmarks.yardstick import ORDINARY

BAGS, LOOPED = 1000, 100


def _ours(name):
    import bayesbag as bb

    build, data = workload(name)
    fit = bb.sample(build(data), bags=BAGS, random_seed=1)
    fit.summary(), fit.idata
    return timed(lambda: fit.extend(BAGS), 3)[0] / BAGS, fit.counts.values[:LOOPED]


def _expert(name, counts):
    build, data = workload(name)
    loop = NutpieLoop(build(data))
    loop.short_runs(counts[:CORES])
    return timed(lambda: loop.short_runs(counts))[0] / len(counts)


def against_a_loop():
    for name in ORDINARY:
        (ours, counts), memory = in_fresh_process(_ours, name)
        theirs, _ = in_fresh_process(_expert, name, counts)
        row = {"model": name, "ms a bag": 1e3 * ours, "nutpie, ms a bag": 1e3 * theirs}
        yield row | {"ratio": theirs / ours, "MB": memory}


def _evidence():
    import pymc as pm

    import bayesbag as bb

    logging.getLogger("pymc").setLevel(logging.CRITICAL)
    build, data = workload("articles")
    bb.sample(build(data), bags=4)
    samples = [
        timed(lambda both=both: bb.sample(build(data, both), random_seed=1), 3)[0]
        for both in (False, True)
    ]
    seconds, result = timed(
        lambda: bb.compare({both: build(data, both) for both in (False, True)}, random_seed=1), 3
    )
    options = {"progressbar": False, "random_seed": 1, "cores": CORES, "chains": 2}
    smc = [
        timed(
            lambda rows=rows: [
                pm.sample_smc(model=build(rows, both), **options) for both in (False, True)
            ]
        )[0]
        for rows in (data.loc[data.index.repeat(own)] for own in result.counts.values[:2])
    ]
    return {
        "compare s": seconds,
        "two samples s": sum(samples),
        "pm.sample_smc loop s": BAGS * min(smc),
        "ratio": BAGS * min(smc) / seconds,
    }


def evidence():
    yield _evidence()
