"""How many workers fit on Ray's nodes, and with how many cores each. Import this only once Ray has started."""

import ray

from tailwise.pipelines.errors import InputError


def nodes() -> list[tuple[int, int]]:
    """List the cores and GPUs of each node."""
    resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [(int(each.get("CPU", 0)), int(each.get("GPU", 0))) for each in resources]


def most_memory() -> int:
    """Give the bytes that the largest node has for its tasks."""
    return int(max(node["Resources"].get("memory", 0) for node in ray.nodes() if node["Alive"]))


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
