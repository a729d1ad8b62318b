"""Finding equal rows by their hashes, which are shuffled in long lists: row by row, that takes twice as long."""

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

BINS = 2048


def in_bins(rows: DataFrame, **hashes: Column) -> DataFrame:
    """Give a row for each bin of the first hash, with a list of each."""
    rows = rows.select(*(column.alias(name) for name, column in hashes.items()))
    return rows.groupBy(rows[0].bitwiseAND(BINS - 1).alias("bin")).agg(*(F.collect_list(n).alias(n) for n in hashes))


def repeated(rows: DataFrame, hashed: Column) -> DataFrame:
    """Give once each ``hash`` that several rows have."""
    size = F.size("hash")
    bins = in_bins(rows, hash=hashed).where(F.size(F.array_distinct("hash")) < size)
    twice = F.filter("rising", lambda each, at: each == F.get("rising", at + 1))
    bins = bins.select(F.sort_array("hash").alias("rising")).select(F.array_distinct(twice).alias("twice"))
    return bins.select(F.explode("twice").alias("hash"))
