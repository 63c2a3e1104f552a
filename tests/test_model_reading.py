"""The plugin with which CI reads every test's models under a second Python version."""

import os
import subprocess
import sys

SUITE = """
import os
import signal
import time

import numpy as np
import pymc as pm

import bayesbag as bb
from bayesbag.fitters.adapters import Settings, fitter_of
from bayesbag.fitters.pymc.model import graph

IS_READING = os.environ["STAGE"] == "read"


def build_model(mean):
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), observed=np.full(3, mean))
    return model


def read_model(mean):
    return fitter_of(build_model(mean), Settings())


def test_two_models():
    result = bb.sample(build_model(1.5)) if IS_READING else read_model(1.5)
    assert result is not None
    read_model(2.0)
    assert not IS_READING


def test_the_same_models():
    read_model(1.5)
    read_model(2.0)


def test_no_model():
    pass


def test_a_new_error():
    read_model(np.inf if IS_READING else 3.0)


def test_a_hang(monkeypatch):
    if IS_READING:
        monkeypatch.setattr(graph, "Terms", lambda model: signal_timeout())
    read_model(4.0)


def signal_timeout():
    signal.alarm(1)
    time.sleep(60)
"""


def test_the_second_run_reads_each_model_and_reports_new_failures(root, tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)

    def run_stage(stage):
        options = ["-p", "tests.model_reading", f"--{stage}-models=models", "--timeout=300", "-v"]
        return subprocess.run(
            [sys.executable, "-m", "pytest", *options],
            cwd=tmp_path,
            env=os.environ | {"STAGE": stage, "PYTHONPATH": str(root), "COLUMNS": "200"},
            capture_output=True,
            text=True,
        ).stdout

    assert "5 passed" in run_stage("record")
    output = run_stage("read")
    assert "test_two_models SKIPPED (its models were read)" in output
    assert "test_a_new_error FAILED" in output
    assert "Failed: Timeout" in output
    assert "2 failed, 1 skipped, 2 deselected" in output
