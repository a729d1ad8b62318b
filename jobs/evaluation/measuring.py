"""Measuring a model beside the bestsellers on both held-out parts, wherever its data lies."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from tailwise.jobs.evaluation.list_figures import difference, list_figures, unspread_figures
from tailwise.jobs.evaluation.results import Census, Headline, JobFigures, MetricRow, Overview, UserCounts
from tailwise.jobs.lake.catalogue import SCHEMAS
from tailwise.jobs.lake.run_data import RunData
from tailwise.jobs.serving.policies import measured_request_of, shapes_lists
from tailwise.jobs.training.preconditions import Run
from tailwise.recmodels.bulk import InOnePart, prepare
from tailwise.recmodels.data.dataset import Part, Shard
from tailwise.recmodels.data.ragged import Ragged
from tailwise.recmodels.evaluation.cases import HeldOut
from tailwise.recmodels.evaluation.jobs import Jobs, measure_jobs
from tailwise.recmodels.evaluation.measure import Measurement, measure
from tailwise.recmodels.evaluation.metric_table import MetricKey
from tailwise.recmodels.evaluation.shipped import Shipped
from tailwise.recmodels.evaluation.subjects import Listed, Scored, Subject, bestsellers
from tailwise.recmodels.models.store import Stored
from tailwise.recmodels.policy.policy import Policy
from tailwise.recmodels.recommender import Recommender
from tailwise.recmodels.settings.evaluation import EvaluateSettings, Selection

SPLITS = {"validation": Part.VALIDATION, "test": Part.TEST}


def headline_k(settings: EvaluateSettings) -> int:
    """Give the list length of the figures that are said in words."""
    return 10 if 10 in settings.ks else settings.ks[0]


@dataclass(frozen=True)
class PartResults:
    """Every metric of a model on one held-out part, and the headline figure of the bestsellers. Shards add them."""

    model: Measurement
    most_popular: Measurement
    jobs: Jobs | None
    """On test, of a model that knows what sells now."""
    unspread: Measurement | None
    """On test, of the default model with a knob of 0."""

    @classmethod
    def of(cls, subjects: "Subjects", held_out: HeldOut, shards: Sequence[Shard]) -> "PartResults":
        """Measure a model and the bestsellers."""
        figure = Selection(k=headline_k(held_out.settings), weighting="none")
        scored = subjects.model.scored if isinstance(subjects.model, Listed) else subjects.model
        on_test = held_out.part == Part.TEST
        apart = on_test and scored and scored.ranker.source.selling_now() is not None
        return cls(
            measure(subjects.model, held_out, shards, figure, every_metric=True),
            measure(subjects.bestsellers, held_out, shards, figure),
            measure_jobs(scored, held_out, shards) if scored and apart else None,
            measure(subjects.unspread, held_out, shards, figure) if on_test and subjects.unspread else None,
        )

    def __add__(self, other: "PartResults") -> "PartResults":
        jobs = self.jobs + other.jobs if self.jobs and other.jobs else None
        unspread = self.unspread + other.unspread if self.unspread and other.unspread else None
        return PartResults(self.model + other.model, self.most_popular + other.most_popular, jobs, unspread)

    def users(self) -> UserCounts:
        table = self.model.table
        return UserCounts(evaluated=table.evaluated, not_evaluated=table.users - table.evaluated)

    def census(self) -> Census:
        counts = self.model.table.census.items()
        return Census(
            users={heading: count for (kind, heading), count in counts if kind == "users"},
            events={heading: count for (kind, heading), count in counts if kind == "events"},
        )

    def headline(self) -> Headline:
        found = Headline(
            k=headline_k(self.model.held_out.settings),
            difference=difference(self.most_popular, self.model),
            model=list_figures(self.model),
            most_popular=list_figures(self.most_popular),
        )
        if self.jobs:
            jobs = {"discoveries": self.jobs.discoveries, "repeats": self.jobs.repeats}
            found["jobs"] = {
                job: JobFigures(model=own[0].value, rival=own[1].value, difference=(own[0] - own[1]).interval())
                for job, own in jobs.items()
                if own.weights[0]
            }
        if self.unspread and found["model"]:
            found["unspread"] = unspread_figures(self.unspread, self.model)
        return found


@dataclass(frozen=True)
class Subjects:
    """A model's lists, and those that they are set against."""

    model: Subject
    bestsellers: Listed
    unspread: Listed | None = None

    @classmethod
    def of(cls, recommender: Recommender, held_out: HeldOut, shipped: Shipped | None) -> "Subjects":
        """Give the lists as they are ``shipped``, or where no policy shapes them, as exact ranks."""
        stored = recommender.stored
        scored = Scored(recommender.ranker, [stored.knob])
        if shipped is None:
            return cls(scored, bestsellers(held_out.training_counts))
        spreads = stored.model.settings.ranks_candidates and stored.knob
        return cls(shipped.model(scored), shipped.bestsellers(), shipped.unspread() if spreads else None)


def evaluate_in_memory(data: Run, model_of: Callable[[Run], Stored]) -> tuple[pa.Table, Overview]:
    """Evaluate a run in this process, and give its ``metric_rows`` and its ``overview``."""
    by_split = {split: _in_memory(own := data.before(part), model_of(own), part) for split, part in SPLITS.items()}
    return metric_rows(by_split), overview(by_split)


def _in_memory(data: RunData, stored: Stored, part: Part) -> PartResults:
    config, shards, held_out, shipped = data.config, data.open_shards(), data.protocol(part), None
    policy = Policy(config.rules, data.attributes("item"), data.attributes("user"))
    numbers, known = data.user_numbers(), np.concatenate([shard.known_users >= 0 for shard in shards])
    stored = stored if stored.users is not None else replace(stored, users=numbers.filter(known))
    shaped = shapes_lists(data, policy)
    recommender = Recommender(stored, config.train.device, config.recommend.fallback, policy=policy if shaped else None)
    if shaped:
        items = recommender.catalogue.numbers(data.items("item_popularity")["item_id"])
        events, disliked = (Ragged.concat(list(map(own, shards))) for own in (held_out.histories, held_out.dislikes))
        query = recommender.query(numbers["user_id"].combine_chunks(), events, items, disliked)
        request = measured_request_of(config, len(query) * len(items))
        prepare(everyone := InOnePart(recommender, query, request, (config.seed,)), request)
        shipped = Shipped(everyone, numbers["user_index"].to_numpy(), items)
    return PartResults.of(Subjects.of(recommender, held_out, shipped), held_out, shards)


def metric_rows(by_split: dict[str, PartResults], further: Iterable[MetricRow] = ()) -> pa.Table:
    """Give the rows of ``metrics``, less the run's id."""
    rows = [
        key._asdict() | {"split": split, "value": value, "users": users}
        for split, results in by_split.items()
        for key, value, users in results.model.table.rows(results.model.held_out)
    ]
    for split, results in by_split.items():
        if value := list_figures(results.model).get("value") if results.model.has_cases else None:
            key = MetricKey("full", "none", "all", "value_per_thousand", headline_k(results.model.held_out.settings))
            rows.append(
                key._asdict() | {"split": split, "value": value["value"], "users": results.users()["evaluated"]}
            )
    return pa.Table.from_pylist([*rows, *further], SCHEMAS["metrics"].remove(0))


def overview(by_split: dict[str, PartResults]) -> Overview:
    """For each split, count who was evaluated, and set the model's lists beside the bestsellers'."""
    return Overview(
        census={split: results.census() for split, results in by_split.items()},
        headline={split: results.headline() for split, results in by_split.items() if results.model.has_cases},
        validation=by_split["validation"].users(),
        test=by_split["test"].users(),
    )
