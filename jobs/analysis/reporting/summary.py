"""The top of a report, for a reader who knows no metric: the decision, its cost, and what each figure means."""

from datetime import UTC, datetime

from tailwise.jobs.analysis.comparison.results import Comparison, FigureOnTest, Standing
from tailwise.jobs.analysis.comparison.verdict import label
from tailwise.jobs.lake.datasets import PopularityResult
from tailwise.recmodels.evaluation.intervals import Interval, significantly_above, significantly_below, written

ITEMS_HIT = ("Items that sold", ",.0f", "Items that someone took after it stood in their list.")
_FIGURES = {
    "likes": (
        "Liked",
        ".1%",
        "How often people took an item that was shown to them by chance and that this model ranks high "
        "(the smoothed like rate). It is the fairest test.",
    ),
    "none": (
        "Accuracy",
        ".4f",
        "How well the lists foresee what people took next in the log, from 0 to 1. It flatters bestsellers, "
        "since people take what they are shown.",
    ),
    "ipw": (
        "Accuracy, rare items first",
        ".4f",
        "The same, but finding a rarely taken item counts for more (weighted).",
    ),
    "items_hit": ITEMS_HIT,
    "coverage": ("Catalogue covered", ".0%", "The share of all items that are in at least one person's list."),
    "tail_share": (
        "Slots for rare items",
        ".0%",
        "The share of all list places that go to the least taken items (the tail).",
    ),
    "average_popularity": ("Popularity", ",.0f", "How many times a listed item had been taken before, on average."),
    "gini": ("Concentration", ".2f", "0 if every item is listed equally often, 1 if one item has every place (Gini)."),
}
_SPREAD = ("coverage", "tail_share")


def summary(result: Comparison, featured: Standing, dataset: PopularityResult) -> dict[str, object]:
    """Give the template's values that sum up a comparison, with the ``featured`` candidate beside the base."""
    base = result["entries"][0]
    pair = [base] if featured is base else [base, featured]

    def cells(key: str, form: str) -> list[str]:
        values = [format(entry["test"][key]["mean"], form) for entry in pair]
        return values + [_change(key, base["test"][key], entry["test"][key]) for entry in pair[1:]]

    return {
        "decision": _decision(result, featured, len(pair)),
        "consequences": _consequences(result, base, featured, dataset["items"]),
        "period": f"{period(dataset)} The base is the model with no debiasing.",
        "headings": [label(entry) for entry in pair] + ["Change"] * (len(pair) - 1),
        "figures": [
            (name, meaning, cells(key, form))
            for key, (name, form, meaning) in _FIGURES.items()
            if key in featured["test"]
        ],
    }


def _decision(result: Comparison, featured: Standing, models: int) -> str:
    if "comparison_id" not in result:
        return f"How {label(featured)} does" + (" against the same model with no debiasing" if models > 1 else "")
    if result["winner"]:
        return f"Switch from the base model to {label(featured)}."
    if result.get("withdrawn"):
        return f"Keep the base model: {label(featured)} looked better, but failed the final check."
    return "Keep the base model: nothing that was tried is clearly better."


def _consequences(result: Comparison, base: Standing, featured: Standing, items: int) -> list[str]:
    before, after = base["test"], featured["test"]
    if featured is base:
        return [f"Its lists hold {after['coverage']['mean']:.0%} of the catalogue of {items:,} items."]
    said = [] if result["winner"] or "comparison_id" not in result else [f"The nearest was {label(featured)}."]
    if "likes" in after:
        said.append(
            _changed("People like its items", after["likes"]["change"], "more often", "less often", "about as often")
        )
    accuracy = _changed(
        "It foresees people's next choices in the log", after["none"]["change"], "better", "worse", "about as well"
    )
    said.append(
        f"The cost: {accuracy[0].lower()}{accuracy[1:]}" if significantly_below(after["none"]["change"]) else accuracy
    )
    if "items_hit" in after:
        said.append(
            _changed("It sells", after["items_hit"]["change"], "more items", "fewer items", "about as many items")
        )
    covered, rare = (f"{after[key]['mean']:.0%} (the base: {before[key]['mean']:.0%})" for key in _SPREAD)
    said.append(f"The share of the catalogue in its lists is {covered}, and that of places for rare items is {rare}.")
    if "likes" not in after and result["settings"].get("liked_by") != "none":
        said.append("Whether people like it more is an estimate, until some items have been shown to them at random.")
    return said


def _changed(subject: str, change: Interval, more: str, less: str, same: str) -> str:
    if change["value"] is None or round(change["value"], 2) == 0:
        return f"{subject} {same}."
    doubt = "" if significantly_above(change) or significantly_below(change) else ", though that may be luck"
    return f"{subject} {abs(change['value']):.0%} {more if change['value'] > 0 else less}{doubt}."


def _change(key: str, before: FigureOnTest, after: FigureOnTest) -> str:
    """Give a share's change in percentage points: relative to a share near 0, it would mean nothing."""
    return f"{100 * (after['mean'] - before['mean']):+.0f} points" if key in _SPREAD else written(after["change"])


def period(dataset: PopularityResult) -> str:
    """Say when the log's events were, and which of them the final check used."""
    if dataset["first_time"] is None or dataset["last_time"] is None:
        return "The log has no dates."
    words = f"The log runs from {_day(dataset['first_time'])} to {_day(dataset['last_time'])}."
    if dataset["split"] == "time" and dataset["test_from"]:
        words += f" The final check used the events from {_day(dataset['test_from'])} on, which no choice had seen."
    return words


def _day(seconds: int) -> str:
    day = datetime.fromtimestamp(seconds, UTC)
    return f"{day.day} {day:%B %Y}"
