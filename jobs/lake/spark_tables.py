"""The lake's tables as Spark reads and writes them."""

import json
from contextlib import ExitStack
from urllib.parse import unquote

import deltalake
from delta import DeltaTable
from pyspark.sql import Column, DataFrame, DataFrameWriter, SparkSession
from pyspark.sql.types import StructType

from tailwise.jobs.lake import LakeStore, predicate, upgrade
from tailwise.jobs.lake.locks import check_lease
from tailwise.pipelines.materializing import keyed
from tailwise.pipelines.storage import for_spark, literal_path

_NOTE = "spark.databricks.delta.commitInfo.userMetadata"
_FEW_FILES = 16


class SparkTables:
    """Reads and commits through Spark. A ``note`` is kept in the commit, so it is there exactly when the rows are."""

    def __init__(self, spark: SparkSession, lake: LakeStore) -> None:
        self.spark, self._lake = spark, lake

    def read(self, table: str, version: int | None = None) -> DataFrame:
        """Read a table. One of a few plain files is read as Parquet, since Spark takes seconds over Delta's log."""
        return upgrade.spark_columns(table, self._read(table, self._lake.table(table, version)))

    def read_if_any(self, table: str) -> DataFrame | None:
        stored = self._lake.table_if_any(table)
        return None if stored is None else upgrade.spark_columns(table, self._read(table, stored))

    def _read(self, table: str, stored: deltalake.DeltaTable) -> DataFrame:
        path = self._path(table)
        files = stored.get_add_actions()["path"].to_pylist()
        if stored.protocol().min_reader_version > 1 or not 0 < len(files) <= _FEW_FILES:
            return self.spark.read.format("delta").option("versionAsOf", stored.version()).load(path)
        columns = StructType.fromJson(json.loads(stored.schema().to_json()))
        literals = (literal_path(self._lake.root / table / unquote(file)) for file in files)
        return self.spark.read.schema(columns).option("basePath", path).parquet(*literals).select(*columns.names)

    def append(self, table: str, rows: DataFrame, note: str | None = None) -> None:
        _writer(rows, note).mode("append").option("mergeSchema", "true").save(self._path(table))

    def overwrite(self, table: str, rows: DataFrame, note: str, where: str | None = None) -> None:
        """In one commit, replace all rows, or those that meet ``where``."""
        self._replacing(table, _writer(rows, note), where).save(self._path(table))

    def replace(self, table: str, rows: DataFrame, column: str, key: str, *partitions: str) -> int:
        """In one commit, replace the rows that have ``key`` in ``column``. Returns the table's version."""
        writer = _writer(keyed(rows, column, key), None).partitionBy(column, *partitions)
        self._replacing(table, writer, predicate(**{column: key})).save(self._path(table))
        return self._lake.table(table).version()

    def _replacing(self, table: str, writer: DataFrameWriter, where: str | None) -> DataFrameWriter:
        """Make a writer replace rows. A new table has none, and is written faster without."""
        if self._lake.version(table) is None:
            return writer
        writer = writer.mode("overwrite").option("mergeSchema", "true")
        return writer.option("replaceWhere", where) if where else writer

    def swap(self, table: str, lost: DataFrame, new: DataFrame, key: str, note: str) -> None:
        """In one commit, delete the rows with the keys of ``lost`` and add ``new``, whose keys are unused."""
        merge = self._target(table).merge(lost.unionByName(new).alias("given"), f"stored.{key} = given.{key}")
        with ExitStack() as stack:
            self.spark.conf.set(_NOTE, note)
            stack.callback(self.spark.conf.unset, _NOTE)
            merge.withSchemaEvolution().whenMatchedDelete().whenNotMatchedInsertAll().execute()

    def delete(self, table: str, given: DataFrame, match: Column) -> None:
        """Delete the ``stored`` rows that match a ``given`` one. A plain delete would put the ids in Delta's log."""
        self._target(table).merge(given.alias("given"), match).whenMatchedDelete().execute()

    def delete_where(self, table: str, condition: Column) -> None:
        self._target(table).delete(condition)

    def _target(self, table: str) -> DeltaTable:
        return DeltaTable.forPath(self.spark, self._path(table)).alias("stored")

    def _path(self, table: str) -> str:
        check_lease(self._lake.root)
        return for_spark(self._lake.root / table)


def _writer(rows: DataFrame, note: str | None) -> DataFrameWriter:
    writer = rows.write.format("delta")
    return writer if note is None else writer.option("userMetadata", note)
