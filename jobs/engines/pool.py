"""Each engine starts when a job first needs it, once, and stops with the command."""

from contextlib import ExitStack
from typing import TYPE_CHECKING, Self

from tailwise.jobs.config import Config
from tailwise.jobs.engines.ray import embedded_ray

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


class Engines:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._spark_stack, self._ray_stack = ExitStack(), ExitStack()
        self._spark: SparkSession | None = None
        self._ray_started = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        with self._ray_stack:
            self.stop_spark()

    def spark(self, data_bytes: int) -> "SparkSession":
        if self._spark is None:
            from tailwise.jobs.engines.spark import embedded_spark

            self._spark = self._spark_stack.enter_context(embedded_spark(self._config.spark, data_bytes))
        return self._spark

    def stop_spark(self) -> None:
        self._spark = None
        self._spark_stack.close()

    def start_ray(self) -> None:
        """Call this before importing Ray, or any module that does."""
        if not self._ray_started:
            self._ray_stack.enter_context(embedded_ray(self._config.ray))
            self._ray_started = True
