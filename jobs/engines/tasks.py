"""Running a function over shards on Ray's workers."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import ray

from tailwise.jobs.workers.inputs import RunInputs

T = TypeVar("T")


def map_shards(function: Callable[[RunInputs, int], T], run: RunInputs) -> Iterator[T]:
    """Results in shard order, so that sums do not depend on the number of workers. Few are held at once."""
    resources = ray.cluster_resources()
    gpus = int(run.config.train.device == "cuda")
    task: Any = ray.remote(num_cpus=1, num_gpus=gpus, max_calls=0)(function)
    pending: deque[Any] = deque()
    for shard in range(run.shards):
        pending.append(task.remote(run, shard))
        if len(pending) > 2 * resources["GPU" if gpus else "CPU"]:
            yield ray.get(pending.popleft())
    while pending:
        yield ray.get(pending.popleft())
