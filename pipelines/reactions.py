"""From impressions to reactions: what was shown with a known probability, and whether it was liked."""

from functools import partial, reduce
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from tailwise.pipelines import schemas
from tailwise.pipelines.errors import InputError
from tailwise.pipelines.materializing import materialize
from tailwise.pipelines.ordering import uniform
from tailwise.pipelines.settings import FilterSettings, TrafficSettings

PAIR = ["user_id", "item_id"]
_PRIOR_ROWS = 30
"""An item's effect is shrunk as if it also had this many rows with none."""
_DEEPEST_RANK = 1000


def count_logged(impressions: DataFrame) -> int:
    return impressions.where(F.col("propensity").isNotNull()).count()


def reactions(
    logged: DataFrame | None,
    random: DataFrame | None,
    explored: DataFrame | None,
    positives: DataFrame,
    rules: FilterSettings,
    settings: TrafficSettings,
    seed: int,
) -> DataFrame:
    """Give ``liked``, ``propensity``, ``rank`` and ``fold`` of the impressions that have a propensity, or are random.

    A random log's items are taken to be drawn uniformly from those that it holds. The ``explored`` slots that a
    service answered with count where no impression tells of them.
    """
    parts = [] if logged is None else [schemas.widened(logged, schemas.IMPRESSIONS).dropna(subset="propensity")]
    if random is not None:
        even = F.lit(1 / max(random.select("item_id").distinct().count(), 1))
        parts.append(
            schemas.widened(random, schemas.IMPRESSIONS).withColumn("propensity", F.coalesce("propensity", even))
        )
    parts = [part.withColumn("list_ids", F.array("list_id")) for part in parts]
    if explored is not None:
        parts.append(explored if logged is None else explored.join(parts[0], PAIR, "left_anti"))
    shown = reduce(partial(DataFrame.unionByName, allowMissingColumns=True), parts)
    lacking = {name: F.lit(None).cast(schemas.IMPRESSIONS[name]) for name in {"label", "rating"} - {*shown.columns}}
    rows = materialize(_answered(shown.withColumns(lacking), positives, rules, settings))
    count, likes, unsure = rows.agg(F.count("*"), F.count_if("liked"), F.count_if("unsure")).collect()[0]
    if unsure:
        raise InputError("the random traffic has ratings and no label; say which are likes with filter.min_rating")
    kept = settings.max_rows / max(count, 1)
    if likes > (most := settings.max_held_out * positives.count()):
        kept = min(kept, most / max(positives.join(rows, PAIR, "left_semi").count(), 1))
    draw = uniform(seed, "fold", F.col("user_id"), *([F.col("item_id")] if settings.split_by == "row" else []))
    fold = F.least(F.floor(draw / (1 - settings.test_share) * schemas.FOLDS), F.lit(schemas.FOLDS))
    sample = rows.where(uniform(seed, "kept", *map(F.col, PAIR)) < kept)
    return sample.select(*PAIR, "liked", "propensity", "rank", fold.alias("fold"))


def _answered(shown: DataFrame, positives: DataFrame, rules: FilterSettings, settings: TrafficSettings) -> DataFrame:
    """Say whether each impression was ``liked``: by its label or rating, or by an event that follows or names it."""
    names = F.collect_set("list_id") if "list_id" in positives.columns else F.array().cast("array<string>")
    by_pair = positives.join(shown, PAIR, "left_semi").groupBy(*PAIR)
    taken = by_pair.agg(F.collect_list("event_time").alias("taken"), names.alias("named"))
    start, hours = F.col("event_time"), F.make_dt_interval(secs=F.lit(settings.window_hours * 3600))
    in_time = (
        start.isNull() | (F.size("taken") == 0) | F.exists("taken", lambda time: time.between(start, start + hours))
    )
    in_time |= F.coalesce(F.arrays_overlap("named", "list_ids"), F.lit(False))
    own = _answer(rules)
    columns = {"liked": F.coalesce(own, F.col("taken").isNotNull() & in_time)}
    columns["unsure"] = own.isNull() & F.col("rating").isNotNull()
    return shown.join(taken, PAIR, "left").withColumns(columns).select(*PAIR, "propensity", "rank", *columns)


def _answer(rules: FilterSettings) -> Column:
    """Whether a row says itself that it was liked. Null if it does not say."""
    if rules.min_rating is None:
        return F.col("label")
    return F.coalesce((F.col("rating") >= rules.min_rating) & F.coalesce("label", F.lit(True)), "label")


def held_out(split: DataFrame, reactions: DataFrame) -> DataFrame:
    """Put the events of the reactions' pairs out of every part, so that no model knows the answers."""
    pairs = reactions.select(*PAIR).distinct().withColumn("at_random", F.lit(schemas.AT_RANDOM))
    return split.join(pairs, PAIR, "left").withColumn("part", F.coalesce("at_random", "part")).drop("at_random")


def usable(reactions: DataFrame, split: DataFrame, items: DataFrame) -> DataFrame:
    """Keep the reactions of users and items with training events, with the ``item_index`` of ``items``."""
    known = reactions.join(items.where(F.col("count") > 0).select("item_id", "item_index"), "item_id", "inner")
    return materialize(known.join(split.where(F.col("part") == schemas.TRAIN), "user_id", "left_semi"))


def sizes(reactions: DataFrame) -> dict[str, Any]:
    """Count the rows and the likes of each part."""
    test = F.col("fold") == schemas.FOLDS
    parts = {"validation": ~test, "test": test}
    counts = [F.count_if(part & each) for part in parts.values() for each in (F.lit(True), F.col("liked"))]
    found = iter(reactions.agg(*counts).collect()[0])
    return {name: {"rows": next(found), "likes": next(found)} for name in parts}


def by_user(reactions: DataFrame) -> DataFrame:
    """Give the arrays of ``sequences``, in an order that says nothing of the labels."""
    names = {"item_index": "shown", "liked": "liked", "propensity": "propensities", "fold": "folds"}
    rows = F.sort_array(F.collect_list(F.struct(F.xxhash64(*PAIR).alias("hash"), *names)))
    gathered = reactions.groupBy("user_id").agg(rows.alias("rows"))
    return gathered.select("user_id", *(F.col(f"rows.{name}").alias(column) for name, column in names.items()))


def with_like_effects(items: DataFrame, reactions: DataFrame, like_rate: float) -> DataFrame:
    """Add ``like_effect``: how far each item's like rate in validation lies above everyone's, shrunk towards 0."""
    effect = F.sum(F.col("liked").cast("double") - like_rate) / (F.count("*") + _PRIOR_ROWS)
    effects = reactions.where(F.col("fold") < schemas.FOLDS).groupBy("item_id").agg(effect.alias("like_effect"))
    return items.join(effects, "item_id", "left").fillna(0.0, "like_effect")


def by_rank(reactions: DataFrame) -> list[tuple[int, int, int]]:
    """List each slot of validation's reactions, with its rows and its likes."""
    ranked = reactions.where((F.col("fold") < schemas.FOLDS) & (F.col("rank") <= _DEEPEST_RANK))
    return sorted(map(tuple, ranked.groupBy("rank").agg(F.count("*"), F.count_if("liked")).collect()))


def looked_at(impressions: DataFrame, decay: float) -> DataFrame:
    """Give ``day``, ``item_id`` and ``shown``, in which an impression counts less the lower its slot."""
    rows = schemas.widened(impressions, schemas.IMPRESSIONS)
    top = rows.agg(F.min("rank")).collect()[0][0]
    if top is None:
        raise InputError("propensity.position_decay needs impressions with ranks; name their column with input.rank")
    attention = F.coalesce(F.pow(F.col("rank") - min(top, 1) + 1, -decay), F.lit(1.0))
    return rows.select(F.to_date("event_time").alias("day"), "item_id", attention.alias("shown"))


def passed_over(log: DataFrame, rules: FilterSettings, shown: bool) -> DataFrame:
    """Keep the rows that say that they were not liked, and of a log of what was ``shown`` those that say nothing."""
    return log.where(~F.coalesce(_answer(rules), F.lit(not shown)))


def skipped_by_user(pairs: DataFrame, split: DataFrame, reactions: DataFrame | None, items: DataFrame) -> DataFrame:
    """Give the array ``skipped``: of these pairs, those that are neither a training event nor a reaction."""
    pairs = pairs.select(*PAIR).distinct().join(split.where(F.col("part") == schemas.TRAIN), PAIR, "left_anti")
    pairs = pairs if reactions is None else pairs.join(reactions, PAIR, "left_anti")
    indexed = pairs.join(items.select("item_id", "item_index"), "item_id", "inner")
    return materialize(indexed.groupBy("user_id").agg(F.sort_array(F.collect_list("item_index")).alias("skipped")))
