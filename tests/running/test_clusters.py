"""A cluster that grows is used in full, and a large function reaches each worker once."""

import os
import pickle
import tempfile
import threading
import time
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing import get_context

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster
from distributed.comm import tcp

import bayesbag as bb
from bayesbag.running.workers import Workers

TIMEOUT = 90
PAYLOAD_BYTES = 12_000_000
LARGE_ARRAY = np.random.default_rng(0).integers(256, size=PAYLOAD_BYTES, dtype=np.uint8)
pytestmark = pytest.mark.filterwarnings("error:Sending large graph")


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def wait_for_peers(directory, peer_count, array, index):
    """A barrier of files: no task ends before ``peer_count`` have started."""
    (directory / str(index)).touch()
    deadline = time.monotonic() + TIMEOUT
    while len(os.listdir(directory)) < peer_count:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return array[index]


@pytest.fixture
def client():
    """Of a cluster that has no worker yet. Each will have 4 threads, and talk over TCP."""
    options = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    settings = {
        "distributed.scheduler.work-stealing-interval": "100ms",
        # In a run's last 20 tasks it may drop an idle worker's copy, which upsets an exact count.
        "distributed.scheduler.active-memory-manager.start": False,
    }
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=0, threads_per_worker=4, processes=False, memory_limit=0, **options
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def large_messages(monkeypatch):
    """The sizes of the messages, received by the scheduler or a worker, that hold the payload."""
    sizes = []
    from_frames = tcp.from_frames

    async def record_size(frames, **options):
        size = sum(memoryview(frame).nbytes for frame in frames)
        sizes.extend([size] * (size // PAYLOAD_BYTES))
        return await from_frames(frames, **options)

    monkeypatch.setattr(tcp, "from_frames", record_size)
    return sizes


@pytest.mark.parametrize("growth", ["late workers", "adapt"])
def test_a_growing_cluster_runs_16_tasks_at_once(client, large_messages, tmp_path, growth):
    function = partial(wait_for_peers, tmp_path, 16, LARGE_ARRAY)
    cluster = client.cluster
    with ThreadPoolExecutor(1) as pool:
        results = pool.submit(list, Workers(2, client).map(function, range(200)))
        if growth == "adapt":
            cluster.adapt(maximum=4, interval="100ms", wait_count=10**6)
        else:
            wait_until(lambda: cluster.scheduler.tasks)
            cluster.scale(1)
            wait_until(lambda: len(os.listdir(tmp_path)) == 4)
            cluster.scale(4)
        assert results.result() == list(LARGE_ARRAY[:200])
    assert len(large_messages) == 1 + 4
    wait_until(lambda: not cluster.scheduler.tasks)


def test_as_few_tasks_as_threads_still_use_every_worker(client, tmp_path):
    client.cluster.scale(2)
    client.wait_for_workers(2)
    function = partial(wait_for_peers, tmp_path, 8, np.arange(8))
    assert list(Workers(2, client.get_executor()).map(function, range(8))) == list(range(8))


def test_the_loss_of_every_worker_changes_no_result(client, tmp_path):
    def compute_mean(rows):
        if "Dask" in threading.current_thread().name:
            (tmp_path / "started").touch()
            while not (tmp_path / "replaced").exists():
                time.sleep(0.02)
        return rows.mean()

    data = np.arange(30.0) ** 2
    cluster = client.cluster
    cluster.scale(1)
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(bb.bag, compute_mean, data, bags=99, random_seed=1, executor=client)
        wait_until((tmp_path / "started").exists)
        [worker] = cluster.workers.values()
        cluster.sync(worker.close, executor_wait=False)
        wait_until(lambda: not cluster.scheduler.workers)
        (tmp_path / "replaced").touch()
        cluster.scale(2)
        expected = bb.bag(np.mean, data, bags=99, random_seed=1, cores=1)
        np.testing.assert_array_equal(result.result(TIMEOUT).outputs, expected.outputs)


def test_an_error_is_the_first_in_order_and_cancels_the_other_tasks(client):
    client.cluster.scale(1)
    with pytest.raises(KeyError, match="3"):
        list(Workers(2, client).map({0: 0, 1: 1, 2: 2}.__getitem__, range(100)))
    wait_until(lambda: not client.cluster.scheduler.tasks)


class CountingExecutor(Executor):
    """Counts the bytes that it passes on. Unless ``shares_files``, it acts as another machine."""

    def __init__(self, executor, shares_files):
        self.executor = executor
        self.shares_files = shares_files
        self.byte_count = 0

    def submit(self, function, *arguments):
        self.byte_count += len(pickle.dumps(arguments))
        for argument in arguments:
            if isinstance(argument, os.PathLike) and not self.shares_files:
                argument.unlink(missing_ok=True)
        return self.executor.submit(function, *arguments)


def test_a_process_pool_reads_a_large_function_from_a_file_if_it_can(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for shares_files in (True, False):
            executor = CountingExecutor(pool, shares_files)
            results = list(Workers(2, executor).map(LARGE_ARRAY.item, range(20)))
            assert results == list(LARGE_ARRAY[:20])
            assert (executor.byte_count < PAYLOAD_BYTES) == shares_files
            assert not list(tmp_path.glob("bayesbag-*"))
