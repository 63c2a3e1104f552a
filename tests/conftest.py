import gc
import os
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "agg")
# By default PyTensor records a stack trace for every node that it creates.
os.environ.setdefault("PYTENSOR_FLAGS", "traceback__limit=0")
settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    """PyTensor makes objects by the million, and each collection would walk every library."""
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """For compiled programs: empty at first, and shared among pytest's workers."""
    base = tmp_path_factory.getbasetemp()
    os.environ["XDG_CACHE_HOME"] = str(base.parent if "PYTEST_XDIST_WORKER" in os.environ else base)


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parent.parent


@pytest.fixture(scope="session")
def table(root):
    return lambda name: pd.read_csv(root / "models" / "data" / f"{name}.csv")
