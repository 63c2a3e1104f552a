"""It runs where nothing but a temporary folder can be written, and where no process may start."""

import os
import shutil
import subprocess
import sys
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import bayesbag as bb

SCRIPT = """
import bayesbag as bb, numpy as np
x = np.arange(9.0)
fit = bb.sample(bb.conjugate.LinearRegression(x, np.sin(x)), bags=20)
import pymc as pm
with pm.Model():
    pm.Normal("y", pm.Normal("mu"), observed=np.sin(np.arange(50)))
    print(bb.__file__, bb.sample(bags=20).idata.posterior["mu"].size)
"""


def test_a_read_only_install_with_no_home(tmp_path):
    # A file where each folder should be stops even root from writing.
    package = tmp_path / "bayesbag"
    shutil.copytree(Path(bb.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for folder in [path.parent for path in package.rglob("__init__.py")]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    (tmp_path / "scratch").mkdir()
    settings = {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "scratch")}
    settings |= {"PATH": os.environ["PATH"]}
    done = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=tmp_path, env=settings, capture_output=True, text=True
    )
    assert done.stdout.split() == [str(package / "__init__.py"), "1280"], done.stderr
    assert not list((tmp_path / "scratch").glob("bayesbag-*"))


def test_two_cores_in_a_daemon():
    work = (np.mean, np.arange(9.0)), {"bags": 40, "random_seed": 1, "cores": 2}
    with get_context("spawn").Pool(1) as pool:
        assert pool.apply(bb.bag, *work).value == bb.bag(*work[0], bags=40, random_seed=1).value
