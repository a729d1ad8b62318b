"""A table of a few files is read past Delta's log, and must be what Delta would give."""

import pytest

from tailwise.jobs.engines.spark import side_by_side
from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.spark_tables import SparkTables


def test_every_version_reads_as_through_delta_with_few_files_or_many(spark, tmp_path):
    lake = LakeStore.at(tmp_path / ".a=1" / "_my {lake} 50% é*")
    tables, numbers = SparkTables(spark, lake), spark.range(3)
    tables.replace("sequences", numbers, "dataset_id", "007")
    tables.replace("sequences", numbers.selectExpr("id", "id * 2 AS later"), "dataset_id", "1e3")
    tables.replace("sequences", spark.range(20, numPartitions=20), "dataset_id", "007")
    for version, size in enumerate((3, 6, 23)):
        delta = spark.read.format("delta").option("versionAsOf", version).load(lake.path("sequences"))
        ours = tables.read("sequences", version)
        assert (ours.dtypes, sorted(ours.collect())) == (delta.dtypes, sorted(delta.collect()))
        assert ours.count() == size


def test_a_step_that_fails_beside_others_raises_once_all_have_ended(spark):
    counts = []
    with pytest.raises(ZeroDivisionError):
        side_by_side(spark, lambda: 1 / 0, lambda: counts.append(len(spark.range(5).columns)))
    assert counts == [1]
