"""Submit the calls of one function to an executor, and send the function once to each worker."""

import tempfile
import threading
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Protocol

import cloudpickle

_MAX_PENDING_DASK_TASKS = 4096
"""Whatever the cluster's size now: it may grow, and an adaptive one grows by its pending tasks."""
_MIN_FILE_PAYLOAD_BYTES = 2**20
"""A smaller pickle costs less to send twice than to write to a file."""
_MAX_CACHED_FUNCTIONS = 2
"""In each worker process."""


class Dispatcher(Protocol):
    """Calls one function on an executor."""

    max_pending: int
    """How many tasks to keep submitted."""

    def submit(self, index: int, task: Any, is_retry: bool) -> Future[Any]:
        """Submit one call. A result of NotImplemented means that the worker lacked the function,
        and that the task must be submitted again with ``is_retry``."""


def make_dispatcher(
    executor: Any, function: Callable[[Any], Any], default_worker_count: int, stack: ExitStack
) -> Dispatcher:
    """Return the dispatcher for a Dask client or any executor. ``stack`` frees what it holds."""
    if hasattr(executor, "get_executor"):
        return _DaskDispatcher(executor, executor.get_executor(), function, stack)
    if hasattr(client := getattr(executor, "_client", None), "get_executor"):
        return _DaskDispatcher(client, executor, function, stack)
    max_pending = 2 * (getattr(executor, "_max_workers", None) or default_worker_count)
    if isinstance(executor, ThreadPoolExecutor):
        return _ThreadDispatcher(executor, function, max_pending)
    return _ProcessDispatcher(executor, function, max_pending, stack)


def iterate_completed(dispatcher: Dispatcher, tasks: Iterable[Any]) -> Iterator[tuple[int, Any]]:
    """Yield each task's index and result as it finishes. If tasks fail, raise the first's error."""
    unsubmitted = enumerate(tasks)
    pending: dict[int, tuple[Future[Any], Any]] = {}
    completed: SimpleQueue[int] = SimpleQueue()
    errors: dict[int, BaseException] = {}

    def submit(index: int, task: Any, is_retry: bool = False) -> None:
        future = dispatcher.submit(index, task, is_retry)
        pending[index] = (future, task)
        future.add_done_callback(lambda _: completed.put(index))

    try:
        while True:
            while not errors and len(pending) < dispatcher.max_pending:
                if (indexed_task := next(unsubmitted, None)) is None:
                    break
                submit(*indexed_task)
            if errors and all(index > min(errors) for index in pending):
                raise errors[min(errors)]
            if not pending:
                return
            index = completed.get()
            future, task = pending.pop(index)
            if (error := future.exception()) is not None:
                errors[index] = error
            elif future.result() is NotImplemented:
                submit(index, task, is_retry=True)
            else:
                yield index, future.result()
    finally:
        for future, _ in pending.values():
            future.cancel()


class _ThreadDispatcher:
    def __init__(
        self, executor: Executor, function: Callable[[Any], Any], max_pending: int
    ) -> None:
        self._executor = executor
        self._function = function
        self.max_pending = max_pending

    def submit(self, index: int, task: Any, is_retry: bool) -> Future[Any]:
        return self._executor.submit(self._function, task)


class _ProcessDispatcher:
    """An executor cannot address one worker, so a large pickle goes through a temporary file.

    A small one, or one whose file a worker cannot read, goes with each task that is retried.
    """

    def __init__(
        self, executor: Executor, function: Callable[[Any], Any], max_pending: int, stack: ExitStack
    ) -> None:
        self._executor = executor
        self._token = uuid.uuid4().hex
        self._payload = cloudpickle.dumps(function)
        self._path: Path | None = None
        self.max_pending = max_pending
        if len(self._payload) >= _MIN_FILE_PAYLOAD_BYTES:
            with suppress(OSError):
                directory = tempfile.TemporaryDirectory(
                    prefix="bayesbag-", ignore_cleanup_errors=True
                )
                path = Path(stack.enter_context(directory), self._token)
                path.write_bytes(self._payload)
                self._path = path

    def submit(self, index: int, task: Any, is_retry: bool) -> Future[Any]:
        source = self._payload if is_retry else self._path
        return self._executor.submit(_call_cached, self._token, source, task)


class _DaskDispatcher:
    """The pickle is the result of a task on which every call depends.

    So Dask copies it once to each worker, present or future. Unlike scattered data, it needs no
    worker to exist yet, and is computed again if every worker that holds it dies.
    """

    max_pending = _MAX_PENDING_DASK_TASKS

    def __init__(
        self, client: Any, executor: Any, function: Callable[[Any], Any], stack: ExitStack
    ) -> None:
        self._executor = executor
        # Dask estimates durations by a key's text up to the first hyphen: those of this run only.
        self._token = f"bayesbag_{uuid.uuid4().hex}"
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            self._payload = client.submit(
                bytes, cloudpickle.dumps(function), key=f"payload-{self._token}"
            )
        stack.push(self._release_payload)

    def _release_payload(self, error_type: object, error: object, traceback: object) -> None:
        if isinstance(error, Exception | KeyboardInterrupt):
            # That cancels the failed tasks too, which a traceback would keep on the cluster.
            self._payload.cancel()
        self._payload.release()

    def submit(self, index: int, task: Any, is_retry: bool) -> Future[Any]:
        future: Future[Any] = self._executor.submit(
            _call_cached,
            self._token,
            self._payload,
            task,
            key=(self._token, index),
            priority=-index,
        )
        return future


_cached_functions: dict[str, Callable[[Any], Any]] = {}
_cache_lock = threading.Lock()


def _call_cached(token: str, source: bytes | Path | None, task: object) -> object:
    """On a worker: call the function that ``token`` names, which is unpickled and compiled once.

    Return NotImplemented if it is not cached, and ``source`` is no pickle or readable file of one.
    """
    with _cache_lock:
        if token not in _cached_functions:
            if isinstance(source, Path):
                with suppress(OSError):
                    source = source.read_bytes()
            if not isinstance(source, bytes):
                return NotImplemented
            _cached_functions[token] = cloudpickle.loads(source)
            for stale_token in list(_cached_functions)[:-_MAX_CACHED_FUNCTIONS]:
                del _cached_functions[stale_token]
        function = _cached_functions[token]
    return function(task)
