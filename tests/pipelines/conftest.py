import pytest

from tailwise.jobs.preparation.reading import read_unchecked
from tailwise.jobs.preparation.sources import LogSource
from tailwise.pipelines.logs.read import number_rows
from tailwise.pipelines.settings import InputSettings


@pytest.fixture(scope="session")
def read(spark, engines):
    """A log's rows, good and bad, in their order."""

    def read(path, **settings):
        source = LogSource.at(str(path), InputSettings(**settings))
        found = read_unchecked(spark, engines.scratch, source)
        return number_rows(found.rows, found.root, source.log.root).toArrow().sort_by("position").to_pylist()

    return read
