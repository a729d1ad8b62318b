"""Where training and scoring run: the interface, and the executor that uses this process."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, TypeVar

import psutil

from tailwise.jobs.engines import worker_cache
from tailwise.jobs.lake.inputs import RunInputs

T = TypeVar("T")


class Executor(ABC):
    """Runs functions of a run's inputs."""

    @abstractmethod
    def each(
        self, function: Callable[..., T], calls: Sequence[tuple[Any, ...]], at_once: int
    ) -> Iterator[tuple[int, T]]:
        """Run ``function(run, threads, *arguments)`` for each ``(run, *arguments)``, up to so many at once.

        Each result comes when it is ready, with the index of its call.
        """

    @abstractmethod
    def map(self, function: Callable[..., T], run: RunInputs, count: int, *shared: Any) -> Iterator[T]:
        """Run ``function(run, index, *shared)`` on one core for each of ``count`` indices.

        Results come in order, so that sums do not depend on the number of cores. Few are held at once.
        """

    @abstractmethod
    def most_memory(self) -> int:
        """Give the bytes that one call can have."""

    def call(self, function: Callable[..., T], run: RunInputs, *arguments: Any) -> T:
        """Run ``function(run, threads, *arguments)`` with all the cores of a machine."""
        ((_, result),) = self.each(function, [(run, *arguments)], 1)
        return result


class InProcess(Executor):
    """Runs one call at a time in this thread, and shards in a pool of threads. It leaves torch as it found it."""

    def __init__(self, cores: int) -> None:
        self._cores = cores

    def each(
        self, function: Callable[..., T], calls: Sequence[tuple[Any, ...]], at_once: int
    ) -> Iterator[tuple[int, T]]:
        from tailwise.recmodels.compute.devices import own_torch_state

        for index, (run, *arguments) in enumerate(calls):
            with own_torch_state(self._cores):
                result = function(run, self._cores, *arguments)
            yield index, result

    def map(self, function: Callable[..., T], run: RunInputs, count: int, *shared: Any) -> Iterator[T]:
        from tailwise.recmodels.compute.devices import own_torch_state

        with ExitStack() as stack:
            stack.callback(worker_cache.clear)
            stack.enter_context(own_torch_state(1))
            pool = ThreadPoolExecutor(self._cores)
            stack.callback(pool.shutdown, cancel_futures=True)
            calls = (pool.submit(function, run, index, *shared) for index in range(count))
            yield from in_order(calls, Future.result, self._cores)

    def most_memory(self) -> int:
        return int(psutil.virtual_memory().available)


def in_order(calls: Iterable[Any], result_of: Callable[[Any], Any], workers: float) -> Iterator[Any]:
    """Give the results of calls that start as they are drawn, with two for each worker under way."""
    pending: deque[Any] = deque()
    for call in calls:
        pending.append(call)
        if len(pending) > 2 * workers:
            yield result_of(pending.popleft())
    while pending:
        yield result_of(pending.popleft())
