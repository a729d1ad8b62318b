"""A log's stored values as cells of text: a row for each element of a list, and whole numbers as their digits."""

import re
from functools import reduce
from operator import or_

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from tailwise.pipelines.logs.layout import LogLayout
from tailwise.pipelines.logs.plausibility import SPREADSHEET_ID

ROUNDED = "id too large for its floats"
TIME_TYPES = ("timestamp", "timestamp_ntz", "date")
_AS_FLOAT = r"^-?\d+(\.0+|\.\d+[eE][+-]?\d+|e\+\d+)$"
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def like_float(text: Column) -> Column:
    """Whether an id is a whole number as a float is written."""
    spelt = (text.contains(".") | text.contains("+")) & text.rlike(_AS_FLOAT) & ~text.rlike(SPREADSHEET_ID)
    return spelt & (text.try_cast("double") % 1 == 0)


def whole(text: Column) -> Column:
    """Spell a whole number that is written as a float by its digits."""
    return F.when(like_float(text), text.try_cast("double").try_cast("long").cast("string")).otherwise(text)


def float_twins(known: DataFrame, column: str) -> DataFrame:
    """Find the whole numbers that are ``known`` only as floats are written, and how each is ``spelt``."""
    floats = known.where(like_float(F.col(column))).groupBy(whole(F.col(column)).alias("digits"))
    twins = floats.agg(F.min(column).alias("spelt")).withColumnRenamed("digits", column)
    return twins.join(known, column, "left_anti")


def respelt(rows: DataFrame, twins: DataFrame, column: str) -> DataFrame:
    return rows.join(twins, column, "left").withColumn(column, F.coalesce("spelt", column)).drop("spelt")


def of_folder(name: str, values: set[str]) -> Column:
    """Give each row's value of a column that the folders hold."""
    if len(values) == 1:
        value = F.lit(next(iter(values)))
    else:
        value = F.regexp_extract("uri", f".*/{re.escape(name.replace(' ', '%20'))}=([^/]*)/", 1)
        for _ in ("Spark's escapes", "Hive's"):
            value = F.coalesce(F.try_url_decode(F.replace(value, F.lit("+"), F.lit("%2B"))), value)
    return F.when(value != _NO_PARTITION, value)


def as_cells(rows: DataFrame, layout: LogLayout) -> DataFrame:
    """Turn each role's column into text, unless it is a timestamp. Add ``element``, a row's place in its list."""
    rows = _elements(rows, layout)
    kinds, cells, rounded = dict(rows.dtypes), {}, [F.lit(False)]
    for role in layout.roles:
        value, kind, is_id = F.col(role), kinds[role], role in ("user", "item")
        text = value.cast("string")
        if role == "time" and kind in TIME_TYPES and "clock" not in layout.roles:
            cells[role] = value.cast("timestamp")
        elif kind == "binary":  # in which older writers store text too
            printable = F.is_valid_utf8(text) & ~text.rlike(r"\p{Cc}")
            cells[role] = F.when(printable, text).otherwise(F.lower(F.hex(value)))
        elif kind.startswith("decimal") and (is_id or role == "time"):
            cells[role] = F.regexp_replace(text, r"\.0+$", "")
        elif is_id and (kind in ("float", "double") or (kind == "string" and role in layout.numbers)):
            text = F.trim(text)
            exact = F.abs(text.try_cast("double")) < 2 ** (24 if kind == "float" else 53)
            cells[role], rounded = F.when(exact, whole(text)).otherwise(text), [*rounded, ~exact & like_float(text)]
        else:
            cells[role] = whole(text) if role == "time" and kind == "double" else text
    if "clock" in cells and "time" in cells:
        cells["time"] = F.concat(F.regexp_replace(F.trim(cells["time"]), " 00:00:00$", ""), F.lit(" "), cells["clock"])
    return rows.withColumns(cells | {"fault": F.coalesce("fault", F.when(reduce(or_, rounded), ROUNDED))})


def _elements(rows: DataFrame, layout: LogLayout) -> DataFrame:
    texts = (role for role in layout.cut if dict(rows.dtypes)[role] == "string")
    rows = rows.withColumns({role: _split(F.col(role), layout.cut[role]) for role in texts})
    listed = [role for role in layout.roles if dict(rows.dtypes)[role].startswith("array")]
    if not listed:
        return rows.withColumn("element", F.lit(None).cast("int"))
    sizes = F.array_distinct(F.array_compact(F.array(*map(F.size, listed))))
    rows = rows.withColumn("fault", F.coalesce("fault", F.when(F.size(sizes) > 1, "lists of different lengths")))
    zipped = F.arrays_zip(*(F.coalesce(role, F.array()).alias(role) for role in listed))
    rows = rows.select(*rows.drop(*listed).columns, F.posexplode_outer(zipped).alias("element", "values"))
    return rows.withColumns({role: F.col("values")[role] for role in listed}).drop("values")


def _split(text: Column, separator: str) -> Column:
    """Cut text into a list, without the brackets and quotes of one that a program has printed."""
    inside = F.regexp_replace(F.trim(text), r"^[\[{](.*)[\]}]$", "$1")
    pieces = F.split(inside, re.escape(separator) + "+" * (separator == " "))
    return F.transform(pieces, lambda piece: F.regexp_replace(F.trim(piece), r"""^(['"])(.*)\1$""", "$2"))
