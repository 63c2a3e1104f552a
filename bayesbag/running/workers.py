"""Spread the calls of one function over threads, processes or the user's executor."""

import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from multiprocessing import current_process
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import loky
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TimeElapsedColumn

from bayesbag.common import validate
from bayesbag.common.arrays import one_blas_thread
from bayesbag.common.stages import heard_by
from bayesbag.running.dispatch import iterate_completed, make_dispatcher

if TYPE_CHECKING:
    import distributed

UsersExecutor: TypeAlias = "Executor | distributed.Client"
_Task = TypeVar("_Task")
_Done = TypeVar("_Done")

_IDLE_SECONDS = 300
"""Worker processes wait this long for the next call, which then need not import again."""
_WORKER_SETTINGS = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")} | {
    # Importing PyMC and compiling a model would pass for a leak, and restart the worker.
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e12"
}


@dataclass(frozen=True)
class Workers:
    """Where work runs, and whether it shows its progress."""

    cores: int | None = None
    executor: "UsersExecutor | None" = None
    progressbar: bool = True

    def __post_init__(self) -> None:
        if self.cores is not None:
            validate.whole_number("cores", self.cores)
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise TypeError(
                "executor must be a concurrent.futures.Executor or a Dask client; "
                f"got {self.executor!r}."
            )

    @property
    def local_cores(self) -> int:
        return self.cores or loky.cpu_count()

    @property
    def fork(self) -> bool:
        """Whether the user's executor makes its workers by forking this process."""
        context: Any = getattr(self.executor, "_mp_context", None) or getattr(
            self.executor, "_context", None
        )
        return hasattr(context, "get_start_method") and context.get_start_method() == "fork"

    def progress(self) -> Progress:
        console = Console(stderr=True)
        return Progress(
            *Progress.get_default_columns(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            disable=not (self.progressbar and (console.is_terminal or console.is_jupyter)),
        )

    @contextmanager
    def doing(self, work: str) -> Iterator[None]:
        """Show work of unknown length, with the stage that it has reached."""
        with self.progress() as progress:
            task = progress.add_task(work, total=None)

            def show(words: str | None) -> None:
                progress.update(task, description=f"{work}: {words}" if words else work)

            with heard_by(show), one_blas_thread():
                yield

    def map(
        self,
        function: Callable[[_Task], _Done],
        tasks: Iterable[_Task],
        *,
        threaded: bool = True,
        done: Callable[[int, _Done], None] = lambda position, result: None,
    ) -> Generator[_Done, None, None]:
        """Yield the results in order, and tell ``done`` of each as soon as it finishes.

        The order keeps sums, and the first error, the same on any number of workers.
        """
        early: dict[int, _Done] = {}
        due = 0
        with closing(self._unordered(function, tasks, threaded)) as finished:
            for position, result in finished:
                done(position, result)
                early[position] = result
                while due in early:
                    yield early.pop(due)
                    due += 1

    def _unordered(
        self, function: Callable[[_Task], _Done], tasks: Iterable[_Task], threaded: bool
    ) -> Generator[tuple[int, _Done], None, None]:
        with ExitStack() as stack:
            stack.enter_context(one_blas_thread())
            # A daemon may start no process of its own.
            alone = self.local_cores == 1 or (not threaded and current_process().daemon)
            if self.executor is None and alone:
                yield from enumerate(map(function, tasks))
                return
            executor = self._get_executor(threaded, stack)
            dispatcher = make_dispatcher(executor, function, self.local_cores, stack)
            try:
                yield from iterate_completed(dispatcher, tasks)
            except (Exception, KeyboardInterrupt):
                if self.executor is None and not threaded:
                    executor.shutdown(wait=False, kill_workers=True)
                raise

    def _get_executor(self, threaded: bool, stack: ExitStack) -> Any:
        if self.executor is not None:
            return self.executor
        if threaded:
            return stack.enter_context(ThreadPoolExecutor(self.local_cores))
        return loky.get_reusable_executor(
            self.local_cores,
            timeout=_IDLE_SECONDS,
            env=_WORKER_SETTINGS,
            initializer=_follow_parent,
            initargs=(os.getpid(),),
        )


def _follow_parent(parent: int) -> None:
    """End this worker when the process that started it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            threading.Event().wait(1)
        os._exit(1)

    if os.getppid() == parent:
        threading.Thread(target=watch, daemon=True).start()
