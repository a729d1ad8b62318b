"""The doctor command: tries each thing that a night's run needs, for real, and goes on after a failure."""

import logging
import threading
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TypedDict

from tailwise import __version__
from tailwise.jobs.context import Context
from tailwise.jobs.engines.java import delta_jars, find_java
from tailwise.jobs.engines.pool import Engines
from tailwise.jobs.engines.ray import has_cluster
from tailwise.jobs.errors import JobError, first_line
from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.catalogue import TABLES
from tailwise.jobs.lake.inputs import RunInputs
from tailwise.jobs.training.preconditions import check_resources
from tailwise.pipelines.storage import for_spark, in_azure, in_s3, in_store, remove_folder, write_whole

_PATIENCE = 180
"""Seconds that a cluster has to run a trivial job."""


class Check(TypedDict):
    """Whether one thing works, and what was found."""

    passed: bool
    found: str


class DoctorResult(TypedDict):
    """Each check by its name, and whether all passed."""

    passed: bool
    checks: dict[str, Check]


def doctor(context: Context) -> DoctorResult:
    """Try Java, the jars, the lake, Spark, Ray and the GPUs, and leave nothing behind."""
    lake = context.lake
    made = [] if in_store(lake.root) else [folder for folder in (lake.root, *lake.root.parents) if not folder.exists()]
    probe = lake.root / f".tailwise-doctor-{uuid.uuid4().hex}"
    checks: dict[str, Check] = {}
    try:
        with Engines(context.config, probe) as engines:
            for name, needs, check in _Doctor(context, engines, probe).checks():
                if failed := [other for other in needs if not checks[other]["passed"]]:
                    checks[name] = {"passed": False, "found": f"not tried, as it needs: {', '.join(failed)}"}
                    continue
                with context.terminal.bar(f"doctor, {name}"):
                    try:
                        checks[name] = {"passed": True, "found": check()}
                    except Exception as error:
                        logging.getLogger("tailwise").exception("the check of %s failed", name)
                        checks[name] = {"passed": False, "found": first_line(error)}
    finally:
        remove_folder(probe)
        for folder in made:
            if folder.exists() and not any(folder.iterdir()):
                folder.rmdir()
    return {"passed": all(check["passed"] for check in checks.values()), "checks": checks}


class _Doctor:
    def __init__(self, context: Context, engines: Engines, probe: Path) -> None:
        self._config, self._lake, self._engines, self._probe = context.config, context.lake, engines, probe
        self._gpus: list[str] = []

    def checks(self) -> list[tuple[str, tuple[str, ...], Callable[[], str]]]:
        return [
            ("Java", (), find_java),
            ("jars", ("Java",), self.jars),
            ("lake", (), self.lake),
            ("Spark", ("jars", "lake"), self.spark),
            ("Ray", ("lake",), self.ray),
            ("GPUs", ("Ray",), self.gpus),
        ]

    def jars(self) -> str:
        root = self._lake.root
        return ", ".join(map(str, delta_jars(find_java(), self._config.spark, in_s3(root), in_azure(root))))

    def lake(self) -> str:
        write_whole(self._probe / "probe", b"")
        tables = [name for name in TABLES if self._lake.table_if_any(name) is not None]
        return f"{self._lake.root} can be written, and has {len(tables)} tables"

    def spark(self) -> str:
        spark = self._engines.spark_for(0, self._lake.root)
        master, timer = spark.sparkContext.master, threading.Timer(_PATIENCE, spark.sparkContext.cancelAllJobs)
        timer.start()
        try:
            spark.range(0, 8, 1, 4).write.format("delta").save(for_spark(self._probe / "table"))
            rows = len(LakeStore(self._probe).read("table"))
        except Exception as error:
            if timer.finished.is_set():
                raise JobError(f"{master} ran no task in {_PATIENCE} s; has a worker room for spark.memory?") from error
            raise
        finally:
            timer.cancel()
            self._engines.stop_spark()
        if rows != 8:
            raise JobError(f"{master} wrote 8 rows, but {rows} are in the lake")
        return f"{master} writes Delta tables to the lake"

    def ray(self) -> str:
        nodes = self._engines.on_ray().on_each_node(_on_a_node, self._probe / "probe", seconds=_PATIENCE)
        for name, _, (version, sees_lake, gpus) in nodes:
            if version != __version__:
                raise JobError(f"{name} has Tailwise {version}, and this machine {__version__}")
            if not sees_lake:
                raise JobError(f"{name} does not see the lake; use an object store, or a folder that all nodes mount")
            self._gpus += gpus
        cores = sum(own for _, own, _ in nodes)
        return f"{cores:g} cores on {len(nodes)} node{'s' * (len(nodes) != 1)}, which can read the lake"

    def gpus(self) -> str:
        from tailwise.jobs.engines.ray_executor import check_cluster

        settings = self._config.train
        check_resources(self._config)
        if has_cluster(self._config.ray):
            check_cluster(settings.workers, settings.device == "cuda")
        if settings.device == "cuda" and len(self._gpus) < settings.workers:
            raise JobError(f"train.workers is {settings.workers}, but PyTorch can use {len(self._gpus)} GPUs")
        if settings.workers > 1 or settings.device == "cuda":
            from tailwise.jobs.training.group_worker import count_workers

            run = RunInputs(self._lake, self._config, "doctor", "", {}, 0, 0)
            if (met := self._engines.on_ray().in_group(count_workers, run)) != settings.workers:
                raise JobError(f"{settings.workers} workers added up to {met}")
        return f"{', '.join(self._gpus) or 'none'}; enough for train.workers={settings.workers} on {settings.device}"


def _on_a_node(probe: Path) -> tuple[str, bool, list[str]]:
    """Give a node's Tailwise, whether it sees the lake, and its GPUs. Only a kernel shows that one is too old."""
    import torch

    import tailwise

    gpus = range(torch.cuda.device_count())
    for index in gpus:
        ones = torch.ones(8, 8, device=torch.device("cuda", index))
        (ones @ ones).sum().item()
    return tailwise.__version__, probe.exists(), [torch.cuda.get_device_name(index) for index in gpus]
