"""The process is left as it was found."""

import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

import jax
import numpy as np
import pymc as pm
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import bayesbag as bb
from bayesbag.fitters.pymc.compiled.lowering import Program

MODEL = """
import jax, pymc as pm, bayesbag as bb
with pm.Model() as model:
    pm.Normal("y", pm.Normal("mu"), observed=[1.0, 2, 3])
"""


def run(code):
    subprocess.run([sys.executable, "-W", "ignore", "-c", MODEL + code], check=True, timeout=300)


def test_settings_made_around_a_call_end_with_it_and_a_fork_does_not_hang():
    run("""
with jax.enable_x64(True):
    bb.sample(model, bags=4)
assert not jax.config.jax_enable_x64 and jax.numpy.zeros(1).dtype == "float32"

import multiprocessing
def in_child(_):
    try:
        bb.sample(model, bags=4)
    except RuntimeError as error:
        return str(error)
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert "get_context('spawn')" in pool.map(in_child, [0])[0]
""")


def test_overlapping_calls_restore_the_blas_threads():
    def threads():
        return [pool["num_threads"] for pool in threadpool_info()]

    arrived, ended, inside = [threading.Event(), threading.Event()], threading.Event(), []

    def first(rows):
        if len(rows) == 1:
            arrived[0].set()
            arrived[1].wait(60)
        return 0

    def second(rows):
        if len(rows) == 1:
            arrived[1].set()
            ended.wait(60)
            inside.extend(threads())
        return 0

    def call_first():
        bb.bag(first, [1, 2], bags=1, cores=1)
        ended.set()

    bb.bag(len, [1, 2], bags=1, cores=1)
    with threadpool_limits(2):
        before, other = threads(), threading.Thread(target=call_first)
        other.start()
        arrived[0].wait(60)
        bb.bag(second, [1, 2], bags=1, cores=1)
        other.join()
        assert set(inside) == {1} and threads() == before and 2 in before


def test_a_forking_executor_is_refused_at_once_where_it_would_hang():
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool, pm.Model():
        pm.Normal("y", pm.Normal("mu"), observed=[1.0, 2, 3])
        with pytest.raises(ValueError, match=r"forks its workers.*spawn"):
            bb.sample(executor=pool)


def test_programs_ask_for_the_cpu_unless_the_user_has_chosen():
    asked = []

    def double(shared, item):
        asked.append(jax.config.jax_default_device)
        return (2 * item,)

    Program(double, 1, None)((), (np.ones(1), np.arange(1)))
    with jax.default_device(chosen := jax.devices()[0]):
        Program(double, 1, None)((), (np.ones(1), np.arange(1)))
    assert (asked[0], asked[-1]) == ("cpu", chosen) and jax.config.jax_default_device is None
