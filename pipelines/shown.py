"""Somebody else's top lists or impressions, as typed rows."""

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from tailwise.pipelines.logs.columns import Roles
from tailwise.pipelines.logs.parse import id_checks, number, trimmed
from tailwise.pipelines.settings import InputSettings


def parse_shown(cells: DataFrame, roles: Roles, settings: InputSettings) -> DataFrame:
    """Parse cells into ``user_id``, ``item_id``, ``arm``, ``rank``, the outcomes, ``reason`` and ``raw``."""
    outcomes = [role for role in roles if role.startswith("outcome")]
    cells = cells.withColumns({role: trimmed(role) for role in roles})
    checks = [(F.col(role).isNull(), f"no {role}") for role in roles if role not in outcomes]
    checks += id_checks(settings)
    rank = number("rank") if "rank" in roles else F.lit(None).cast("double")
    if "rank" in roles:
        checks.append((~F.coalesce((rank % 1 == 0) & rank.between(0, 1e6), F.lit(False)), "rank is not a whole number"))
    values = {role: F.coalesce(number(role), F.col(role).try_cast("boolean").cast("double")) for role in outcomes}
    checks += [(F.col(role).isNotNull() & value.isNull(), "outcome is not a number") for role, value in values.items()]
    return cells.select(
        F.col("user").alias("user_id"),
        F.col("item").alias("item_id"),
        (F.col("arm") if "arm" in roles else F.lit(None).cast("string")).alias("arm"),
        rank.alias("rank"),
        *(F.coalesce(value, F.lit(0.0)).alias(role) for role, value in values.items()),
        (reason := F.coalesce(F.col("fault"), *(F.when(failed, why) for failed, why in checks))).alias("reason"),
        F.when(reason.isNotNull(), F.col("raw")).alias("raw"),
        *(["element"] if "element" in cells.columns else []),
    )
