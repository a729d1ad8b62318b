"""The results of an evaluation, in words and a table."""

from collections.abc import Iterator
from typing import cast

from rich import box
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from tailwise.jobs.config import Config
from tailwise.jobs.evaluation.like_figures import like_words
from tailwise.jobs.evaluation.list_figures import against_bestsellers, headline_words, hit_words, job_words
from tailwise.jobs.evaluation.results import Census, EvaluateResult, Headline
from tailwise.jobs.training.census import causes
from tailwise.recmodels.evaluation.hits import HIT_METRICS

_Key = tuple[str, str, str, str, int | None]
"""A metric's candidates, weighting, group, name and list length."""
_FORMS = {"average_popularity": ",.1f", "items_hit": ",.0f", "hits_outside_head": ",.0f"}
_LESS = {True: " less seen items", False: "", "mostly": " less all but a few seen items"}


def evaluation(
    result: EvaluateResult, base: EvaluateResult | None, config: Config, full: bool
) -> Iterator[RenderableType]:
    """Describe a run on test, beside its base if there is one: with the ``full`` table, or in a few sentences."""
    if not result["users"]["test"]["evaluated"]:
        yield "No user has both a history and a new test item, so there are no test metrics; check the split settings"
    elif full or "test" not in result["headline"] or not result["headline"]["test"]["model"]:
        yield from _metrics(result, base, config)
    else:
        yield from _in_short(result, base)
    yield from like_words(result["likes"]) if result["likes"] else ()
    yield from (Text(f"Warning: {warning}", "bold red") for warning in result["warnings"])


def _in_short(result: EvaluateResult, base: EvaluateResult | None) -> Iterator[str]:
    users, test = result["users"]["test"], result["headline"]["test"]
    yield headline_words(test, users["evaluated"])
    yield from job_words(test)
    yield from hit_words(test)
    if base and "test" in base["headline"] and (before := base["headline"]["test"]["model"]):
        accuracy = _change(before["accuracy"], test["model"]["accuracy"])
        bias = _change(before["average_popularity"], test["model"]["average_popularity"])
        yield (
            f"  against the base, NDCG@{test['k']} changes by {accuracy or 'an undefined share'} "
            f"and the popularity of the listed items by {bias}, in one seed"
        )
    yield from _census(result["census"]["test"])
    yield "  --full shows every metric"


def _metrics(result: EvaluateResult, base: EvaluateResult | None, config: Config) -> Iterator[RenderableType]:
    settings, model = config.evaluate, config.model
    users = result["users"]["test"]
    k = config.train.select.k if config.train.select.k in settings.ks else settings.ks[0]
    columns = [_on_test(each) for each in ([base, result] if base else [result])]
    name = model.name
    table = Table(
        f"Test, {model.title.partition('/')[0]}" if base or model.parts.learns else "Test",
        "Candidates",
        "Weights",
        box=box.SIMPLE_HEAD,
    )
    for heading in ["base", name, "change"] if base else [name]:
        table.add_column(heading, justify="right")
    headline = result["headline"].get("test")
    popular = _popular_cells(headline) if headline and headline["k"] == k else {}
    if popular:
        table.add_column("bestsellers", justify="right")
    for title, key in _rows(k):
        if all(key in column for column in columns):
            values = [column[key] for column in columns]
            cells = [_cell(key[3], value) for value in values] + ([_change(*values)] if base else [])
            table.add_row(title, key[0], key[1], *cells, *([popular.get(key, "")] if popular else []))
    yield table

    sample = f" in a sample of {settings.user_share:.0%}" if settings.user_share < 1 else ""
    average = "" if settings.average == "evaluated" else f"; plain accuracy is averaged as {settings.average}"
    yield f"{users['evaluated']:,} users evaluated and {users['not_evaluated']:,} not{sample}{average}."
    if census := result["census"].get("test"):
        yield from _census(census)
    yield (
        f"full: the catalogue{_LESS[config.exclude_seen]}. "
        f"sampled: {settings.negatives} negatives. ipw: 1/max(n, {settings.weight_floor})^{settings.weight_exponent:g}."
    )
    yield from against_bestsellers(result)
    yield from (*job_words(headline), *hit_words(headline)) if headline else ()
    if base:
        plain, weighted = ([column["full", w, "all", "ndcg", k] for column in columns] for w in ("none", "ipw"))
        yield (
            f"On full NDCG@{k}, {name} is {_compared(*weighted)} the base when weighted and {_compared(*plain)} it "
            "when plain. This is one seed, with no significance test."
        )


def _on_test(result: EvaluateResult) -> dict[_Key, float]:
    rows = (row for row in result["metrics"] if row["split"] == "test")
    return {(row["candidates"], row["weighting"], row["group"], row["metric"], row["k"]): row["value"] for row in rows}


def _cell(metric: str, value: float) -> str:
    return format(value, _FORMS.get(metric, ".4f"))


def _popular_cells(headline: Headline) -> dict[_Key, str]:
    popular = cast(dict[str, float], headline["most_popular"])
    figures = {"ndcg" if name == "accuracy" else name: value for name, value in popular.items() if name != "value"}
    return {("full", "none", "all", name, headline["k"]): _cell(name, value) for name, value in figures.items()}


def _census(census: Census) -> Iterator[str]:
    users, events = census["users"], census["events"]
    if users["new"]:
        yield f"  {users['new']:,} of those evaluated are new in test, and are judged from their first events"
    yield from [f"  users left out of test: {why}"] if (why := causes(users, "users")) else []
    cold = f"; {events['cold']:,} are of cold items, which training never met" if events["cold"] else ""
    yield f"  {events['evaluated']:,} test events are targets{cold}"
    yield from [f"  the others: {why}"] if (why := causes(events, "events")) else []


def _rows(k: int) -> Iterator[tuple[str, _Key]]:
    for metric, title in (("ndcg", "NDCG"), ("hit_rate", "Hit rate"), ("recall", "Recall")):
        for candidates in ("full",) if metric == "recall" else ("full", "sampled"):
            for weighting in ("none", "ipw"):
                yield f"{title}@{k}", (candidates, weighting, "all", metric, k)
    for group in ("head", "mid", "tail", "cold"):
        yield f"NDCG@{k}, {group} targets", ("full", "none", group, "ndcg", k)
    for metric in ("average_popularity", "gini", "coverage", "tail_share", *HIT_METRICS):
        yield f"{metric.replace('_', ' ').capitalize()}@{k}", ("full", "none", "all", metric, k)
    yield f"NDCG@{k}", ("shown", "none", "all", "ndcg", k)
    yield "AUC", ("shown", "none", "all", "auc", None)
    yield "PRU", ("full", "none", "all", "pru", None)


def _change(base: float, value: float) -> str:
    return f"{(value - base) / abs(base):+.1%}" if base else ""


def _compared(base: float, value: float) -> str:
    return "level with" if value == base else f"{'better' if value > base else 'worse'} than"
