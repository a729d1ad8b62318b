"""The top of the report on a default run: what its lists gain, what spreading cost, and how many more items sell."""

from typing import cast

from tailwise.jobs.analysis.reporting.summary import ITEMS_HIT, period
from tailwise.jobs.evaluation.list_figures import value_words
from tailwise.jobs.evaluation.results import Headline, JobFigures, ListFigures, Overview
from tailwise.jobs.lake.datasets import PopularityResult
from tailwise.jobs.serving.results import ListCounts
from tailwise.recmodels.evaluation.intervals import Interval, significantly_above, significantly_below, written

_FIGURES = {
    "items_hit": ITEMS_HIT,
    "hits_outside_head": (
        "Sales beyond the bestsellers",
        ",",
        "Sales of listed items that are not among the most popular.",
    ),
    "accuracy": ("Accuracy", ".4f", "How well the lists foresee what people took next, from 0 to 1 (NDCG)."),
    "value": (
        "Value of 1,000 lists",
        "",
        "What those sales are worth. An offline estimate: some would have sold anyway.",
    ),
    "items": ("Items listed", ",", "Items that are in at least one list."),
    "gini": ("Concentration of places", ".2f", "0 if all items are listed equally often, 1 if one has all (Gini)."),
    "hit_gini": ("Concentration of sales", ".2f", "The same for their sales."),
}
_RIVALS = {
    "discoveries": ("On items new to a person", "listing what sells now"),
    "repeats": ("On items they take again", "listing their own history"),
}


def outcome(overview: Overview, dataset: PopularityResult, written_lists: ListCounts | None) -> dict[str, object]:
    """Give the template's values that sum up a run's test lists, beside the bestsellers and its own unspread lists."""
    test, users = overview["headline"]["test"], overview["test"]["evaluated"]
    unspread = test.get("unspread")
    columns = {"Bestsellers": test["most_popular"], **({"Before spreading": unspread["lists"]} if unspread else {})}
    columns["These lists"] = test["model"]
    changes = unspread["changes"] if unspread else {}

    def cells(key: str, form: str) -> list[str]:
        return [_cell(own, key, form) for own in columns.values()]

    accuracies = test["model"]["accuracy"], test["most_popular"].get("accuracy", 0)
    said = [f"{_against('The lists are', *accuracies, test['difference'])} the bestsellers."]
    said += [_job(job, own) for job, own in test.get("jobs", {}).items()]
    if unspread:
        worth = f", the value of the sales by {written(changes['value'])}" if "value" in changes else ""
        said.append(
            f"Spreading them over the catalogue, with any floors and caps, changed accuracy by "
            f"{written(changes['accuracy'])}{worth}, and the items that sold by {written(changes['items_hit'])}."
        )
    if likes := overview.get("likes"):
        said.append(f"By what was shown at random, their like rate is {written(likes['change'])} on the bestsellers'.")
    if written_lists and written_lists["rows"]:
        repeats = written_lists.get("repeats", 0) / written_lists["rows"]
        said.append(f"{repeats:.0%} of all places hold an item that the person has had before.")
    return {
        "decision": _decision(test),
        "consequences": said,
        "period": f"{period(dataset)} The figures are of the {users:,} people who came then.",
        "headings": list(columns),
        "figures": [
            (name, meaning, cells(key, form)) for key, (name, form, meaning) in _FIGURES.items() if key in test["model"]
        ],
    }


def _decision(test: Headline) -> str:
    sold = f"{test['model']['items_hit']:,} items sold from these lists"
    if (unspread := test.get("unspread")) is None:
        return f"{sold}. Spreading them further did not pay."
    more, cost = (unspread["changes"][name]["value"] or 0.0 for name in ("items_hit", "accuracy"))
    price = f"for {-cost:.1%} of accuracy" if cost < 0 else "at no loss of accuracy"
    return f"{sold}: {abs(more):.0%} {'more' if more >= 0 else 'fewer'} than without spreading, {price}."


def _job(job: str, own: JobFigures) -> str:
    kind, rival = _RIVALS[job]
    return f"{_against(f'{kind}, they are', own['model'], own['rival'], own['difference'])} {rival}."


def _against(subject: str, own: float, theirs: float, difference: Interval) -> str:
    if not (significantly_above(difference) or significantly_below(difference)):
        return f"{subject} about as accurate as"
    if not theirs:
        return f"{subject} more accurate than"
    if own >= 2 * theirs:
        return f"{subject} {own / theirs:,.1f} times as accurate as"
    return f"{subject} {abs(own / theirs - 1):.0%} {'more' if own > theirs else 'less'} accurate than"


def _cell(figures: ListFigures, key: str, form: str) -> str:
    if (value := figures.get(key)) is None:
        return ""
    return value_words(cast(Interval, value)).replace(" (", "\n(") if key == "value" else format(value, form)
