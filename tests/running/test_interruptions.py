"""Checkpoints and executors give what an undisturbed run gives."""

import os
import random
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
import workloads
from distributed import Client, LocalCluster

import bayesbag as bb
from tests.saved.examples import DATA, MODELS

X = np.arange(30.0) ** 2
SCRIPT = """
import signal, sys, time, numpy as np, bayesbag as bb
# A job started in the background inherits that Ctrl-C is ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
calls, allowed = [], int(sys.argv[4])
def slow_mean(x):
    calls.append(1)
    # A run that is to be killed stalls, so that it cannot finish first on a busy machine.
    time.sleep(0.004 if len(calls) < allowed else 60)
    return x.mean()
options = {"bags": 900, "checkpoint": sys.argv[1], "cores": int(sys.argv[3])}
result = bb.bag(slow_mean, np.arange(30.0) ** 2, **options)
result.save(sys.argv[2])
"""


def blocks_in(path):
    try:
        with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
            return database.execute("SELECT count(*) FROM blocks").fetchone()[0]
    except sqlite3.OperationalError:
        return 0


def test_a_run_killed_at_random_moments_ends_as_an_undisturbed_one(tmp_path):
    checkpoint, rng = tmp_path / "run.checkpoint", random.Random(0)
    command = [sys.executable, "-c", SCRIPT, checkpoint, tmp_path / "result.nc"]
    for how, cores in [
        (signal.SIGKILL, "1"),
        (signal.SIGINT, "2"),
        (signal.SIGKILL, "2"),
        (signal.SIGKILL, "1"),
    ]:
        before = blocks_in(checkpoint)
        with subprocess.Popen([*command, cores, "100"], stderr=subprocess.DEVNULL) as process:
            while blocks_in(checkpoint) < before + 3 and process.poll() is None:
                time.sleep(0.005)
            time.sleep(rng.uniform(0, 0.05))
            process.send_signal(how)
        assert process.returncode != 0
    subprocess.run([*command, "2", "9999"], check=True)
    resumed = bb.load(tmp_path / "result.nc")
    undisturbed = bb.bag(np.mean, X, bags=900, random_seed=resumed.run.bags.seed, cores=1)
    np.testing.assert_array_equal(resumed.outputs, undisturbed.outputs)


def test_finished_blocks_are_not_fitted_again(tmp_path):
    calls = []

    def interrupted(x):
        calls.append(1)
        if len(calls) == 45:
            raise KeyboardInterrupt
        return x.mean()

    options = {"bags": 80, "checkpoint": tmp_path / "c", "cores": 1}
    with pytest.raises(KeyboardInterrupt):
        bb.bag(interrupted, X, **options)
    bb.bag(interrupted, X, **options)
    assert len(calls) <= 80 + 16 + 3


def test_a_checkpoint_of_anything_else_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "c"
    options = {"bags": 70, "checkpoint": path, "random_seed": 1}
    first = bb.select("y ~ .", DATA, **options)
    content = path.read_bytes()
    pd.testing.assert_frame_equal(bb.select("y ~ .", DATA, **options).summary(), first.summary())
    for data, changed in [
        (DATA.assign(a=DATA.a[::-1].to_numpy()), {}),
        (DATA.assign(a=DATA.a * 2), {}),
        (DATA.assign(y=DATA.y + 1), {}),
        (DATA, {"prior": bb.conjugate.GPrior(3)}),
        (DATA, {"random_seed": 2}),
        (DATA, {"scheme": "subbag"}),
    ]:
        with pytest.raises(ValueError, match="comes from other"):
            bb.select("y ~ .", data, **options | changed)
    assert path.read_bytes() == content
    path.write_text("my thesis")
    with pytest.raises(ValueError, match="not a bayesbag checkpoint"):
        bb.select("y ~ .", DATA, **options)
    assert path.read_text() == "my thesis"


def test_any_executor_gives_the_same_result():
    expected = bb.compare(MODELS["comparison"], bags=3000, random_seed=1, cores=1).summary()
    for executor in (ThreadPoolExecutor(3), ProcessPoolExecutor(2, get_context("spawn"))):
        with executor:
            result = bb.compare(MODELS["comparison"], bags=3000, random_seed=1, executor=executor)
        pd.testing.assert_frame_equal(result.summary(), expected, check_exact=True)


@pytest.fixture(scope="module")
def client():
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "dashboard_address": "127.0.0.1:0",
        "host": "127.0.0.1",
    }
    with LocalCluster(**options, silence_logs=50) as cluster, Client(cluster) as client:
        yield client


def test_a_pymc_model_on_dask_with_a_checkpoint(client, tmp_path):
    model = workloads.stackloss(workloads.table("stackloss"))
    local = bb.sample(model, bags=300, random_seed=1)
    for _ in range(2):
        remote = bb.sample(
            model, bags=300, random_seed=1, executor=client, checkpoint=tmp_path / "c"
        )
        pd.testing.assert_frame_equal(remote.summary(), local.summary(), check_exact=True)


def test_a_killed_dask_worker_loses_nothing_and_each_unpickles_once(client, tmp_path):
    log = str(tmp_path / "log")

    class SlowMean:
        def __call__(self, x):
            time.sleep(0.01)
            return x.mean()

        def __getstate__(self):
            return log

        def __setstate__(self, path):
            with open(path, "a") as file:
                print(os.getpid(), file=file)

    victim = next(iter(client.run(os.getpid).values()))
    killer = threading.Timer(1.5, os.kill, (victim, signal.SIGKILL))
    killer.start()
    result = bb.bag(SlowMean(), X, bags=600, random_seed=1, executor=client)
    assert not killer.is_alive()
    np.testing.assert_array_equal(
        result.outputs, bb.bag(np.mean, X, bags=600, random_seed=1, cores=1).outputs
    )
    arrivals = (tmp_path / "log").read_text().split()
    assert len(arrivals) == len(set(arrivals)) <= 3
