"""Running a function over shards on Ray's workers."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import ray

from tailwise.jobs.engines.capacity import check_cluster, cores_each, nodes
from tailwise.jobs.workers.inputs import RunInputs

T = TypeVar("T")


def submit(function: Callable[..., Any], run: RunInputs, tasks: int, *arguments: Any) -> Any:
    """Start ``function(run, threads, *arguments)`` with its share of the cores, as one of so many tasks at once."""
    gpu = run.config.train.device == "cuda"
    check_cluster(1, gpu)
    threads = max(1, cores_each(tasks, gpu, nodes()))
    task: Any = ray.remote(num_cpus=threads, num_gpus=int(gpu), max_calls=0)(function)
    return task.remote(run, threads, *arguments)


def map_shards(function: Callable[..., T], run: RunInputs, *shared: Any, count: int | None = None) -> Iterator[T]:
    """``function(run, index, *shared)`` for each of the run's shards, or for ``count`` indices.

    Results come in order, so that sums do not depend on the number of workers. Few are held at once.
    """
    resources = ray.cluster_resources()
    gpus = int(run.config.train.device == "cuda" and "GPU" in resources)
    task: Any = ray.remote(num_cpus=1, num_gpus=gpus, max_calls=0)(function)
    sent = [ray.put(each) for each in shared]
    pending: deque[Any] = deque()
    for index in range(run.shards if count is None else count):
        pending.append(task.remote(run, index, *sent))
        if len(pending) > 2 * resources["GPU" if gpus else "CPU"]:
            yield ray.get(pending.popleft())
    while pending:
        yield ray.get(pending.popleft())
