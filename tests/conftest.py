import os
from pathlib import Path

import pytest

from tailwise.jobs.config import load_config
from tailwise.jobs.context import Context
from tailwise.jobs.engines.environment import SHORT_SPINS
from tailwise.jobs.engines.pool import Engines
from tailwise.jobs.lake import LakeStore
from tailwise.jobs.progress import Progress

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test imports onnxruntime
os.environ.update(SHORT_SPINS)  # or torch


@pytest.fixture(scope="session", autouse=True)
def _logs_stay_out_of_the_home_folder(tmp_path_factory):
    os.environ["TAILWISE_LOGS"] = str(tmp_path_factory.mktemp("logs"))


class SharedEngines(Engines):
    def stop_spark(self):
        """Later tests need it too."""


@pytest.fixture(scope="session")
def engines():
    with SharedEngines(load_config(settings=["spark.memory=2g"])) as engines:
        yield engines


@pytest.fixture(scope="session")
def spark(engines):
    return engines.spark_for(0)


@pytest.fixture(scope="session")
def context_of(engines):
    """Makes a job context from a lake's folder and key=value settings, on the shared engines."""
    return lambda lake, *settings: Context(load_config(settings=settings), LakeStore.at(lake), engines, Progress())


@pytest.fixture(scope="session")
def data():
    if "TAILWISE_DATA" not in os.environ:
        pytest.skip("TAILWISE_DATA does not name a folder of public data sets")
    return Path(os.environ["TAILWISE_DATA"])
