"""A simulated shop whose truth is known. docs/simulator.md describes the process.

Every trait and every draw is a hash of the seed and a number, so the result is the same at any partition count.
"""

from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from tailwise.pipelines.materializing import materialize
from tailwise.pipelines.ordering import uniform
from tailwise.pipelines.settings import SimulateSettings

_START, _SPAN, _DAY = 1_735_689_600, 90 * 86_400, 86_400
_OFF_TOPIC = 0.03
"""The chance to like an item outside one's taste, relative to one within it."""
_DISCOVERY = 0.25
"""How readily a user takes what they find alone, relative to what is put before them."""


@dataclass(frozen=True)
class Shop:
    spark: SparkSession
    settings: SimulateSettings
    seed: int

    def users(self) -> DataFrame:
        user = F.col("id")
        return self.spark.range(self.settings.users).select(
            _named("user", user), self._topic(user).alias("taste"), self._conformity(user).alias("conformity")
        )

    def items(self) -> DataFrame:
        item = F.col("id")
        return self.spark.range(self.settings.items).select(
            _named("item", item), self._topic(item).alias("topic"), self._quality(item).alias("quality")
        )

    def log(self) -> DataFrame:
        """Exactly ``events`` choices. From the second round on, shelves are filled from the last round's choices."""
        events, rounds = self.settings.events, self.settings.rounds
        edges = [events * index // rounds for index in range(rounds + 1)]
        chosen: list[DataFrame] = []
        for index in range(rounds):
            visits = self.spark.range(edges[index], edges[index + 1]).withColumn("user", self._visitor(F.col("id")))
            for shelf, alike in (("bestseller", False), ("peer", True)):
                if chosen:
                    visits = self._restock(visits, shelf, alike, chosen[-1], edges[index - 1], edges[index])
                else:
                    visits = visits.withColumn(shelf, self._pick_item(shelf, alike, skew=4))
            visits = visits.withColumn("found", self._pick_item("found", alike=True, skew=1))
            chosen.append(materialize(visits.select("id", "user", self._choice().alias("item"))))
        log = chosen[0]
        for later in chosen[1:]:
            log = log.unionByName(later)
        return _rows(log, _START + F.col("id") * (_SPAN / events), F.lit(1))

    def shown_at_random(self, day: int) -> DataFrame:
        """Uniformly drawn items, a ``day`` after the log, each liked or not by taste and quality alone."""
        each = self.settings.shown_at_random
        user, item = F.col("user"), F.col("item")
        shown = self.spark.range(self.settings.users * each).select(
            F.floor(F.col("id") / each).alias("user"), self._pick_item(f"shown {day}", False, skew=1).alias("item")
        )
        liked = uniform(self.seed, "liked", user, item) < self._interest(user, item)
        return _rows(shown.distinct(), F.lit(_START + _SPAN + day * _DAY), liked.cast("int"))

    def _topic(self, user_or_item: Column) -> Column:
        return user_or_item % self.settings.topics

    def _quality(self, item: Column) -> Column:
        return 0.2 + 0.8 * uniform(self.seed, "quality", item)

    def _conformity(self, user: Column) -> Column:
        mean = self.settings.conformity
        return mean + min(mean, 1 - mean) * (2 * uniform(self.seed, "conformity", user) - 1)

    def _interest(self, user: Column, item: Column) -> Column:
        return self._quality(item) * F.when(self._topic(user) == self._topic(item), 1).otherwise(_OFF_TOPIC)

    def _visitor(self, visit: Column) -> Column:
        """A user of the visit's topic, so that visits by alike users can be picked by number."""
        return self._pick("visitor", 0, self.settings.users, self._topic(visit), skew=1.3)

    def _pick(self, purpose: str, start: int, stop: int, topic: Column | None, skew: float = 1) -> Column:
        """A number in [start, stop), of the topic if one is given. A skew above 1 favours the low ones."""
        draw = uniform(self.seed, purpose, F.col("id")) ** skew
        if topic is None:
            return start + F.floor(draw * (stop - start))
        step = self.settings.topics
        first = start + F.pmod(topic - start, F.lit(step))
        return first + step * F.floor(draw * F.ceil((stop - first) / step))

    def _pick_item(self, purpose: str, alike: bool, skew: float) -> Column:
        return self._pick(purpose, 0, self.settings.items, self._topic(F.col("user")) if alike else None, skew)

    def _restock(self, visits: DataFrame, shelf: str, alike: bool, last: DataFrame, start: int, stop: int) -> DataFrame:
        """Show the item of a random visit of the last round: exposure in proportion to popularity."""
        copied = self._pick(shelf, start, stop, self._topic(F.col("user")) if alike else None)
        earlier = last.select(F.col("id").alias("copied"), F.col("item").alias(shelf))
        return visits.withColumn("copied", copied).join(earlier, "copied", "inner").drop("copied")

    def _choice(self) -> Column:
        """Choose one of the three items, with a chance in proportion to its appeal."""
        user, bestseller, peer, found = map(F.col, ("user", "bestseller", "peer", "found"))
        first = self._interest(user, bestseller) + self._conformity(user)
        second = first + self._interest(user, peer)
        draw = uniform(self.seed, "choice", F.col("id")) * (second + _DISCOVERY * self._interest(user, found))
        forced = uniform(self.seed, "blockbuster", F.col("id")) < self.settings.blockbuster
        return F.when(forced, 0).when(draw < first, bestseller).when(draw < second, peer).otherwise(found)


def _named(kind: str, number: Column) -> Column:
    return F.concat(F.lit(f"{kind}-"), number).alias(f"{kind}_id")


def _rows(events: DataFrame, seconds: Column, label: Column) -> DataFrame:
    return events.select(
        _named("user", F.col("user")),
        _named("item", F.col("item")),
        F.timestamp_seconds(seconds).alias("event_time"),
        label.alias("label"),
    )
