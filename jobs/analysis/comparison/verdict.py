"""A comparison in words."""

from tailwise.jobs.analysis.comparison.choice import Rule
from tailwise.jobs.config.analysis import CompareSettings
from tailwise.jobs.evaluation.intervals import written
from tailwise.jobs.lake import Record

_NAMES = {"ndcg": "NDCG", "mrr": "MRR", "map": "MAP", "gini": "Gini"}


def titles(settings: CompareSettings) -> dict[str, str]:
    """Name the figures that are shown, the budget's own first."""
    figure = settings.accuracy
    plain = f"{'sampled ' * (figure.candidates == 'sampled')}{words(figure.metric)}@{figure.k}"
    accuracy = {"none": plain, "ipw": f"weighted {plain}"}
    return {figure.weighting: accuracy[figure.weighting], **accuracy, settings.bias: words(settings.bias)}


def words(metric: str) -> str:
    return _NAMES.get(metric, metric.replace("_", " "))


def label(entry: Record) -> str:
    knob = f" with {entry['knob_name']} = {entry['chosen']['knob']:g}" if entry["knob_name"] else ""
    return f"{entry['name']}{knob}"


def grid(result: Record) -> tuple[list[str], list[list[str]]]:
    """The headings and rows of the table of test figures."""
    named = titles(CompareSettings(**result["settings"]))
    rows = []
    for entry in result["entries"]:
        standing = {None: "", True: "qualifies", False: "misses"}[entry.get("qualifies")]
        standing = "wins" if entry["name"] == result["winner"] else standing
        about = ", ".join(filter(None, ("control" * (entry["role"] == "control"), standing)))
        cells = [_cell(entry["test"][name], entry is result["entries"][0]) for name in named]
        rows.append([label(entry) + (f"\n({about})" if about and entry["role"] != "base" else ""), *cells])
    return ["Setting", *(title[0].upper() + title[1:] for title in named.values())], rows


def notes(result: Record) -> list[str]:
    seeds, users = len(result["entries"][0]["run_ids"]), result["users"]
    over = f"means over {seeds} seeds; p is from a paired t-test over them" if seeds > 1 else "from one seed"
    return [
        f"Test figures, {over}. Brackets hold 95% intervals, by a paired bootstrap over users.",
        f"{users['evaluated']:,} users were evaluated. Weighted, they count as {users['effective']:,.0f}.",
    ]


def _cell(figure: Record, of_base: bool) -> str:
    mean = format(figure["mean"], ",.1f" if figure["mean"] >= 10 else ".4f")
    p = "" if figure["p"] is None else ", p < 0.001" if figure["p"] < 0.001 else f", p = {figure['p']:.3f}"
    return mean if of_base else f"{mean}{p}\n{written(figure['change'])}"


def verdict(settings: CompareSettings, winner: Record | None) -> list[str]:
    """The answer in a sentence, then whatever should temper it."""
    named, budget = titles(settings), f"{settings.budget * 100:g}%"
    accuracy, bias = named[settings.accuracy.weighting], named[settings.bias]
    if winner is None:
        return [
            f"Nothing qualifies: on validation, no setting improves {bias} by {settings.least_gain * 100:g}% "
            f"and loses at most {budget} of {accuracy}.",
            "Keep the base, or raise compare.budget; the table shows each method's nearest miss.",
        ]
    cost = winner["test"][settings.accuracy.weighting]["change"]
    said = [f"Use {label(winner)}: on test, it changes {_changes(settings, winner)}."]
    if cost["low"] is None:
        said.append("The test set is too small to confirm the budget.")
    elif cost["high"] < -settings.budget:
        said.append(f"It kept to the budget of {budget} on validation, but test says that it does not.")
    elif cost["low"] < -settings.budget:
        said.append(f"It kept to the budget of {budget} on validation, but test cannot rule out a larger loss.")
    else:
        said.append(f"Test confirms that it keeps to the budget of {budget}.")
    if winner["role"] == "control":
        said.append("It is a control: none of the methods did better.")
    return said


def weak_base(rule: Rule, entries: list[Record]) -> list[str]:
    """A budget on a model that has learned nothing protects nothing."""
    popular = next(entry for entry in entries if entry["name"] == "most_popular")
    if rule.accuracy(popular["chosen"]) < rule.accuracy(rule.base):
        return []
    return ["The base is no more accurate than the bestseller list on validation: tune it before you act on this."]


def one_run(settings: CompareSettings, entries: list[Record]) -> list[str]:
    """Describe a run, after its base if the lake has that."""
    advice = "`tailwise compare` picks a setting within an accuracy budget, over several seeds and against controls."
    if len(entries) == 1:
        return [f"This is {label(entries[0])} alone, with no base to measure it against.", advice]
    return [f"Against the base on test, {label(entries[1])} changes {_changes(settings, entries[1])}.", advice]


def _changes(settings: CompareSettings, entry: Record) -> str:
    names = settings.bias, settings.accuracy.weighting
    return " and ".join(f"{titles(settings)[name]} by {written(entry['test'][name]['change'])}" for name in names)
