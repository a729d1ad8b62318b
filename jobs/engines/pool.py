"""Each engine starts when a job first needs it, once, and stops with the command."""

import importlib
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from tailwise.jobs.config import Config
from tailwise.jobs.engines.executor import Executor, InProcess
from tailwise.jobs.engines.ray import embedded_ray, has_cluster, local_cores, ray_address, ray_cluster, ray_running
from tailwise.jobs.lake.inputs import RunInputs
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.storage import in_azure, in_s3, path_of, remove_folder

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from tailwise.jobs.engines.ray_executor import OnRay


T = TypeVar("T")
_FEW_SHARDS = 8
"""Up to this many, threads score the shards sooner than Ray's processes could start."""


class Engines:
    """Spark and the executors of one command. A Spark session or a Ray that the caller has started is left running."""

    scratch: Path
    """While Spark runs, a folder that its executors and this process can all read and write."""

    def __init__(self, config: Config, shared: Path | None = None, session: "SparkSession | None" = None) -> None:
        """Start nothing yet. A cluster may use ``shared`` for scratch, and ``session`` is the caller's own Spark."""
        self._config, self._shared, self._session = config, shared, session
        self._spark_stack, self._ray_stack = ExitStack(), ExitStack()
        self._spark: SparkSession | None = None
        self._will_train = False
        self._on_ray: OnRay | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._spark = None
        with self._ray_stack:
            self.free_gpus()
            self._spark_stack.__exit__(*failure)

    def expect_training(self) -> None:
        """Have torch imported while this process waits for Spark, if Spark is needed at all."""
        self._will_train = True

    def spark_for(self, data_bytes: int, *paths: Path) -> "SparkSession":
        """Start Spark, tuned for so much data and with the clients of the stores that hold these paths."""
        if self._spark is None:
            from tailwise.jobs.engines.spark import borrowed_session, on_cluster, running_session, spark_session

            settings, stack = self._config.spark, self._spark_stack
            given = self._session or running_session()
            if self._will_train and not has_cluster(self._config.ray):
                threading.Thread(target=importlib.import_module, args=["torch"]).start()
            if on_cluster(settings) if given is None else not str(given.sparkContext.master).startswith("local"):
                shared = path_of(settings.scratch) if settings.scratch else self._shared
                if shared is None:
                    raise InputError("on a Spark cluster, this command needs spark.scratch: a folder that all share")
                self.scratch = shared / f"spark-{uuid.uuid4().hex}"
            else:
                self.scratch = Path(tempfile.mkdtemp(prefix="tailwise-spark-"))
            stack.callback(remove_folder, self.scratch)
            s3, azure = (any(map(in_store, (*paths, self.scratch))) for in_store in (in_s3, in_azure))
            if given is None:
                self._spark = stack.enter_context(spark_session(settings, data_bytes, self.scratch, s3, azure))
            else:
                self._spark = borrowed_session(given, settings, data_bytes, self.scratch)
        return self._spark

    def stop_spark(self) -> None:
        """End the Spark that was started here. A later job starts another."""
        self._spark = None
        self._spark_stack.close()

    def executor(self, run: RunInputs, processes: bool = False) -> Executor:
        """Choose this process, unless there is a cluster, the run has a GPU, or ``processes`` would use more cores."""
        settings = self._config.ray
        if has_cluster(settings) or _has_gpu(run.config) or (processes and local_cores(settings) > 1):
            return self.on_ray()
        return InProcess(local_cores(settings))

    def map_shards(
        self, function: Callable[..., T], run: RunInputs, *shared: Any, count: int | None = None
    ) -> Iterator[T]:
        """Do as ``Executor.map`` says, by default for each of the run's shards, on the executor that suits its size."""
        executor = self.executor(run, run.shards > _FEW_SHARDS)
        return executor.map(function, run, run.shards if count is None else count, *shared)

    def on_ray(self) -> "OnRay":
        """Start or join Ray. Call this before importing Ray, or any module that does."""
        if not ray_running():
            address = ray_address(self._config.ray)
            self._ray_stack.enter_context(ray_cluster(address) if address else embedded_ray(self._config.ray))
        from tailwise.jobs.engines.ray_executor import OnRay

        self._on_ray = self._on_ray or OnRay(embedded=not has_cluster(self._config.ray))
        return self._on_ray

    def free_gpus(self) -> None:
        if self._on_ray is not None:
            self._on_ray.free_gpus()


def _has_gpu(config: Config) -> bool:
    """Whether the config asks for a GPU, and this machine has one."""
    if config.train.device == "cpu":
        return False
    from tailwise.recmodels.compute.devices import available

    return available(config.train.device) != "cpu"
