"""`compare` on KuaiRand, judged by the random rows of users whose random rows it never had."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.chooser.bench import Bench, heading, row
from tailwise.jobs.analysis.compare import compare
from tailwise.jobs.analysis.comparison.verdict import label
from tailwise.jobs.context import Context
from tailwise.jobs.lake import Record
from tailwise.jobs.preparation.ingest import ingest
from tailwise.recmodels.data.ragged import Ragged, offsets_of
from tailwise.recmodels.data.reactions import Reactions
from tailwise.recmodels.evaluation.likes import among_shown
from tailwise.recmodels.evaluation.off_policy import OffPolicy
from tailwise.recmodels.recommender import Recommender

_GIVEN = 0.15
"""The share of users whose random rows the lake may have. The rule was designed on these alone."""
_SETTINGS = "split.kind=files", "model.backbone=ease", "compare.seeds=1", "compare.liked_by=ipw", "shards.at_least=1"


def table(bench: Bench, seeds: int) -> Iterator[str]:
    """The log's validation file is cut at random into validation and test."""
    train, held, random = (
        pyarrow.csv.read_csv(bench.data / "kuairand" / f"{name}.csv.gz") for name in ("train", "valid", "random_test")
    )
    half = np.random.default_rng(1).random(len(held)) < 0.5
    for name, rows in {"train": train, "validation": held.filter(half), "test": held.filter(~half)}.items():
        bench.log(f"kuairand/{name}", rows)
    given = (np.random.default_rng(0).random(train["user"].to_numpy().max() + 1) < _GIVEN)[random["user"].to_numpy()]
    yield heading("Evidence", "Lists", "Like rate of the top 10", "NDCG@5, shown", "AUC", "Popularity", "Coverage")
    for evidence in ("log", "random"):
        context = bench.context(f"kuairand-{evidence}", *_SETTINGS)
        traffic = bench.log("kuairand-traffic", random.filter(given)) if evidence == "random" else None
        measure = partial(_measure, bench, context, traffic, train, random.filter(~given))
        for name, found in bench.once(f"kuairand-{evidence}", measure).items():
            rate = "{value:.3f} ({low:.3f} to {high:.3f})".format(**found["like_rate"])
            spread = f"{found['average_popularity']:,.0f}", f"{found['coverage']:.0%}"
            yield row(evidence, name, rate, f"{found['ndcg']:.4f}", f"{found['auc']:.4f}", *spread)


def _measure(bench: Bench, context: Context, traffic: str | None, train: pa.Table, judges: pa.Table) -> Record:
    if traffic:
        ingest(context, traffic, random=True)
    result = dict(compare(context, str(bench.work / "logs" / "kuairand")))["compare"]
    entries = [entry for entry in result["entries"] if entry["name"] in ("base", "most_popular", result["winner"])]
    return {
        label(entry): _judged(Recommender(context.lake.model(entry["run_ids"][0])), train, judges)
        | {name: entry["test"][name]["mean"] for name in ("average_popularity", "coverage")}
        for entry in entries
    }


def _judged(model: Recommender, train: pa.Table, judges: pa.Table) -> Record:
    """Rows of an item that the model does not know are ranked last, and ties are broken at random."""
    size, rng = train["user"].to_numpy().max() + 1, np.random.default_rng(0)
    judges = judges.take(rng.permutation(len(judges))).sort_by("user")
    histories, shown = (
        Ragged(
            model.catalogue.numbers(rows["item"].cast(pa.string())),
            offsets_of(np.bincount(rows["user"], minlength=size)),
        )
        for rows in (train.sort_by("user"), judges)
    )
    liked = judges["label"].to_numpy().astype(float)
    histories, known = histories.keep(histories.values >= 0), shown.values >= 0
    query = model.query(pa.array(np.arange(size).astype(str)), histories)
    scores = np.nan_to_num(model.retriever.scores(query, shown), nan=-np.inf)
    reactions, top = (
        Reactions(shown, liked, np.ones(len(liked)), 0 * shown.rows),
        model.lists(query).items,
    )
    sums = among_shown(reactions, -scores, [5])
    listed = known & np.isin(shown.rows << 32 | shown.values, top.rows << 32 | top.values)
    estimates, rates = OffPolicy(), reactions.user_rates(float(liked.mean()))
    estimates.count(shown.rows, liked, listed.astype(float), rates, rates)
    return {
        "like_rate": estimates.doubly_robust(),
        "ndcg": np.divide(*sums["ndcg", 5]),
        "auc": np.divide(*sums["auc", None]),
    }
