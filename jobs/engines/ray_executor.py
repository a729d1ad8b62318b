"""The executor that uses Ray's workers, and how many fit on its nodes. Import this only once Ray has started."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tailwise.jobs.engines.executor import Executor, in_order
from tailwise.jobs.engines.interrupts import keeping_ctrl_c
from tailwise.jobs.lake.inputs import RunInputs
from tailwise.pipelines.errors import InputError

T = TypeVar("T")


class OnRay(Executor):
    """Runs calls and shards as Ray tasks, and a training on several workers through Ray Train."""

    def __init__(self, embedded: bool) -> None:
        self._embedded = embedded
        self._scorers: list[Any] = []

    def free_gpus(self) -> None:
        """End the actors that have scored on GPUs. An idle process would keep its model on the card."""
        while self._scorers:
            ray.kill(self._scorers.pop())

    def each(
        self, function: Callable[..., T], calls: Sequence[tuple[Any, ...]], at_once: int
    ) -> Iterator[tuple[int, T]]:
        self.free_gpus()
        pending, failures = {_submit(function, at_once, *call): index for index, call in enumerate(calls)}, []
        while pending:
            (ready,), _ = ray.wait(list(pending))
            index = pending.pop(ready)
            try:
                result = ray.get(ready)
            except RayError as failure:  # raised once the other calls are done
                failures.append(failure)
            else:
                yield index, result
        if failures:
            raise failures[0]

    def map(self, function: Callable[..., T], run: RunInputs, count: int, *shared: Any) -> Iterator[T]:
        stored, resources = [ray.put(each) for each in shared], ray.cluster_resources()
        gpus = int(resources.get("GPU", 0)) if run.config.train.device == "cuda" else 0
        if not gpus:
            task: Any = ray.remote(num_cpus=1, max_calls=0)(function)
            return in_order((task.remote(run, index, *stored) for index in range(count)), ray.get, resources["CPU"])
        scorer: Any = ray.remote(num_cpus=0, num_gpus=1, max_restarts=3, max_task_retries=3)(_GpuActor)
        self._scorers = self._scorers or [scorer.remote() for _ in range(gpus)]
        scorers = list(self._scorers)
        calls = (scorers[index % gpus].call.remote(function, run, index, *stored) for index in range(count))
        return in_order(calls, ray.get, gpus)

    def most_memory(self) -> int:
        return int(max(node["Resources"].get("memory", 0) for node in ray.nodes() if node["Alive"]))

    def on_each_node(self, function: Callable[..., T], *arguments: Any, seconds: float) -> list[tuple[str, float, T]]:
        """Run a function, with all the GPUs, on each node that has cores. Gives its name, cores and result."""
        self.free_gpus()
        task: Any = ray.remote(num_cpus=0, max_calls=1)(function)
        working = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        asked = [
            task.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
                num_gpus=node["Resources"].get("GPU", 0),
            ).remote(*arguments)
            for node in working
        ]
        results = zip(working, ray.get(asked, timeout=seconds), strict=True)
        return [(node["NodeName"], node["Resources"]["CPU"], result) for node, result in results]

    def in_group(self, function: Callable[[dict[str, Any]], T], run: RunInputs, **arguments: Any) -> T:
        """Run a function in each worker of the run's process group, and give the first one's result.

        The function gets the arguments, and its number of ``threads``, in one dict.
        """
        from ray.train import FailureConfig, RunConfig, ScalingConfig
        from ray.train.torch import TorchTrainer

        from tailwise.jobs.engines.torch_group import PrivateTorchConfig

        self.free_gpus()
        workers, gpu = run.config.train.workers, run.config.train.device == "cuda"
        backend = "nccl" if gpu else "gloo"
        if not self._embedded:
            check_cluster(workers, gpu)
        cores = cores_each(workers, gpu, nodes())
        with tempfile.TemporaryDirectory(prefix="tailwise-train-") as scratch:
            trainer = TorchTrainer(
                function,  # type: ignore[arg-type]
                train_loop_config=arguments | {"threads": max(1, cores)},
                torch_config=PrivateTorchConfig(backend=backend, folder=scratch if self._embedded else None),
                scaling_config=ScalingConfig(num_workers=workers, use_gpu=gpu, resources_per_worker={"CPU": cores}),
                run_config=RunConfig(
                    name=run.run_id,
                    storage_path=scratch,  # only for Ray's own notes: checkpoints go to the lake
                    failure_config=FailureConfig(max_failures=2, controller_failure_limit=2),  # type: ignore[call-arg]
                ),
            )
            with keeping_ctrl_c():  # Ray Train's handler swallows Ctrl-C once the training is over
                return cast(T, trainer.fit().return_value)  # type: ignore[attr-defined]


class _GpuActor:
    """A process with a GPU of its own, which keeps its model from one shard to the next."""

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments)


def _submit(function: Callable[..., Any], at_once: int, run: RunInputs, *arguments: Any) -> Any:
    gpu = run.config.train.device == "cuda"
    check_cluster(1, gpu)
    threads = max(1, cores_each(at_once, gpu, nodes()))
    task: Any = ray.remote(num_cpus=threads, num_gpus=int(gpu), max_calls=int(gpu))(function)  # frees the card
    return task.remote(run, threads, *arguments)


def nodes() -> list[tuple[int, int]]:
    """List the cores and GPUs of each node."""
    resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [(int(each.get("CPU", 0)), int(each.get("GPU", 0))) for each in resources]


def cores_each(workers: int, gpu: bool, shapes: list[tuple[int, int]]) -> int:
    """Find the most cores with which all workers still fit, none across two nodes. 0 if they must share cores."""

    def fitting(cores: int) -> int:
        return sum(min(cpus // cores, gpus) if gpu else cpus // cores for cpus, gpus in shapes)

    return max((cores for cores in range(1, max(shapes)[0] + 1) if fitting(cores) >= workers), default=0)


def check_cluster(workers: int, gpu: bool) -> None:
    """Refuse more workers than fit. Ray would wait for them for ever."""
    cores, gpus = map(sum, zip(*nodes(), strict=True))
    if workers > (gpus if gpu else cores):
        raise InputError(f"train.workers is {workers}, but the Ray cluster has {cores} cores and {gpus} GPUs")
