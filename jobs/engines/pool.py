"""Each engine starts when a job first needs it, once, and stops with the command."""

import tempfile
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from tailwise.jobs.config import Config
from tailwise.jobs.engines.ray import embedded_ray, ray_address, ray_cluster
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.places import in_s3, place, remove_folder

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


class Engines:
    scratch: Path
    """While Spark runs, a folder that its executors and this process can all read and write."""

    def __init__(self, config: Config, shared: Path | None = None) -> None:
        """``shared`` is a folder that a cluster may use for scratch."""
        self._config, self._shared = config, shared
        self._spark_stack, self._ray_stack = ExitStack(), ExitStack()
        self._spark: SparkSession | None = None
        self._ray_started = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._spark = None
        with self._ray_stack:
            self._spark_stack.__exit__(*failure)

    def spark(self, data_bytes: int, s3: bool = False) -> "SparkSession":
        if self._spark is None:
            from tailwise.jobs.engines.spark import on_cluster, spark_session

            settings, stack = self._config.spark, self._spark_stack
            if on_cluster(settings):
                shared = place(settings.scratch) if settings.scratch else self._shared
                if shared is None:
                    raise InputError("on a Spark cluster, this command needs spark.scratch: a folder that all share")
                self.scratch = shared / f"spark-{uuid.uuid4().hex}"
            else:
                self.scratch = Path(tempfile.mkdtemp(prefix="tailwise-spark-"))
            stack.callback(remove_folder, self.scratch)
            s3 |= in_s3(self.scratch)
            self._spark = stack.enter_context(spark_session(settings, data_bytes, self.scratch, s3))
        return self._spark

    def stop_spark(self) -> None:
        self._spark = None
        self._spark_stack.close()

    def start_ray(self) -> None:
        """Call this before importing Ray, or any module that does."""
        if not self._ray_started:
            address = ray_address(self._config.ray)
            self._ray_stack.enter_context(ray_cluster(address) if address else embedded_ray(self._config.ray))
            self._ray_started = True
