"""A comparison in words."""

from tailwise.jobs.analysis.comparison.choice import LikesRule, Rule
from tailwise.jobs.analysis.comparison.results import Comparison, FigureOnTest, Standing
from tailwise.jobs.analysis.comparison.sweeps import Setting
from tailwise.jobs.config.analysis import CompareSettings
from tailwise.recmodels.evaluation.intervals import significantly_above, significantly_below, written
from tailwise.recmodels.selection.select import LEAST_COVERAGE

NEAREST_MISSES = "Keep the base, or raise compare.budget; the table shows each method's nearest miss."
_NAMES = {"ndcg": "NDCG", "mrr": "MRR", "map": "MAP", "gini": "Gini", "hit_gini": "Gini of hits"}


def titles(settings: CompareSettings, likes: bool = False) -> dict[str, str]:
    """Name the figures that are shown: the like rate if there is one, and then the budget's own."""
    figure = settings.accuracy
    plain = f"{'sampled ' * (figure.candidates == 'sampled')}{words(figure.metric)}@{figure.k}"
    accuracy = {"none": plain, "ipw": f"weighted {plain}"}
    named = {figure.weighting: accuracy[figure.weighting], **accuracy, settings.bias: words(settings.bias)}
    named |= {name: words(name) for name in ("items_hit", "gini")}
    return {"likes": "smoothed like rate"} | named if likes else named


def words(metric: str) -> str:
    """Write a metric's name for a reader."""
    return _NAMES.get(metric, metric.replace("_", " "))


def label(entry: Standing) -> str:
    """Name a candidate with its chosen knob."""
    knob = f" with {entry['knob_name']} = {entry['chosen']['knob']:g}" if entry["knob_name"] else ""
    return f"{entry['name']}{knob}"


def grid(result: Comparison) -> tuple[list[str], list[list[str]]]:
    """Give the headings and rows of the table of test figures."""
    named = titles(CompareSettings(**result["settings"]), "likes" in result["entries"][0]["test"])
    named, rows = {name: title for name, title in named.items() if name in result["entries"][0]["test"]}, []
    for entry in result["entries"]:
        standing = {None: "", True: "qualifies", False: "misses"}[entry.get("qualifies")]
        standing = "wins" if entry["name"] == result["winner"] else standing
        standing = "fails on test" if entry["name"] == result.get("withdrawn") else standing
        about = ", ".join(filter(None, ("control" * (entry["role"] == "control"), standing)))
        cells = [_cell(entry["test"][name], entry is result["entries"][0]) for name in named]
        rows.append([label(entry) + (f"\n({about})" if about and entry["role"] != "base" else ""), *cells])
    return ["Setting", *(title[0].upper() + title[1:] for title in named.values())], rows


def notes(result: Comparison) -> list[str]:
    """Say what the table's figures rest on."""
    seeds, users = max(len(entry["run_ids"]) for entry in result["entries"]), result["users"]
    over = f"means over {seeds} seeds; p is from a paired t-test over them" if seeds > 1 else "from one seed"
    return [
        f"Test figures, {over}. Brackets hold 95% intervals, paired by user.",
        f"{users['evaluated']:,} users were evaluated. Weighted, they count as {users['effective']:,.0f}.",
    ]


def _cell(figure: FigureOnTest, of_base: bool) -> str:
    mean = format(figure["mean"], ",.1f" if figure["mean"] >= 10 else ".4f")
    p = "" if figure["p"] is None else ", p < 0.001" if figure["p"] < 0.001 else f", p = {figure['p']:.3f}"
    return mean if of_base else f"{mean}{p}\n{written(figure['change'])}"


def advice(rule: Rule, setting: Setting, chosen: Standing | None) -> tuple[bool, list[str]]:
    """Tell whether test lets validation's choice stand. Give the answer in a sentence, then what should temper it.

    ``setting`` is the best on validation, and ``chosen`` its candidate if it qualifies.
    """
    if isinstance(rule, LikesRule):
        return _by_likes(rule, setting, chosen)
    return chosen is not None and not _over_budget(rule.settings, chosen), _by_budget(rule.settings, chosen)


def _by_likes(rule: LikesRule, setting: Setting, chosen: Standing | None) -> tuple[bool, list[str]]:
    settings, by_traffic = rule.settings, rule.objective == "likes"
    named, guard = titles(settings, True), f"{settings.guard * 100:g}%"
    source = ["Random traffic made this choice."] if by_traffic else []
    if rule.objective in ("ipw", "items_hit"):
        source = ["The log only estimates what people like. Random traffic would measure it: see recommend.explore."]
    if chosen is None:
        gains = "significantly more" if rule.objective == "items_hit" else "a significantly better"
        thin = f"on validation, no setting has {gains} {named[rule.objective]}"
        lifted = by_traffic and settings.traffic_lifts_guard
        return False, [f"Keep the base: {thin}{'' if lifted else f' within the guard of {guard}'}.", *source]
    test, guarded = chosen["test"], rule.guarded(setting)
    objective = rule.objective if rule.objective in test else settings.liked_by
    gain, cost = test[objective]["change"], test["none"]["change"]
    shown = dict.fromkeys((objective, "none", settings.bias, "gini"))
    changes = ", ".join(f"{named[name]} by {written(test[name]['change'])}" for name in shown)
    lifted = objective == "likes" and settings.traffic_lifts_guard and (significantly_above(gain) or not guarded)
    if significantly_below(gain) or (not lifted and cost["high"] is not None and cost["high"] < -settings.guard):
        worse = "fewer items get a hit" if objective == "items_hit" else "it is liked less"
        against = worse if significantly_below(gain) else f"it loses more than the guard of {guard}"
        return False, [
            f"Keep the base. Validation chose {label(chosen)}, but test says that {against}: it changes {changes}.",
            *source,
        ]
    said = [f"Use {label(chosen)}: on test, it changes {changes}."]
    said.append("Test confirms the gain." if significantly_above(gain) else "Test is too small to confirm the gain.")
    if not guarded:
        said.append(f"It loses more than {guard} of accuracy on the biased log, which the random traffic outweighs.")
    own, base = setting.value("coverage"), rule.base.value("coverage")
    if own < LEAST_COVERAGE * base:
        said.append(
            f"Its lists hold only {own:.0%} of the catalogue, and the base's {base:.0%}; "
            "recommend.min_exposure and recommend.max_exposure would spread them."
        )
    return True, said + source


def _over_budget(settings: CompareSettings, winner: Standing) -> bool:
    high = winner["test"][settings.accuracy.weighting]["change"]["high"]
    return high is not None and bool(high < -settings.budget)


def _by_budget(settings: CompareSettings, winner: Standing | None) -> list[str]:
    """Give the answer of the rule ``least_bias`` in a sentence, then whatever should temper it."""
    named, budget = titles(settings), f"{settings.budget * 100:g}%"
    accuracy, bias = named[settings.accuracy.weighting], named[settings.bias]
    if winner is None:
        return [
            f"Nothing qualifies: on validation, no setting improves {bias} by {settings.least_gain * 100:g}% "
            f"and loses at most {budget} of {accuracy}.",
            NEAREST_MISSES,
        ]
    if _over_budget(settings, winner):
        return [
            f"Keep the base: on test, {label(winner)} changes {_changes(settings, winner)}.",
            f"It kept to the budget of {budget} on validation, but test says that it does not.",
        ]
    cost = winner["test"][settings.accuracy.weighting]["change"]
    said = [f"Use {label(winner)}: on test, it changes {_changes(settings, winner)}."]
    if cost["low"] is None:
        said.append("The test set is too small to confirm the budget.")
    elif cost["low"] < -settings.budget:
        said.append(f"It kept to the budget of {budget} on validation, but test cannot rule out a larger loss.")
    else:
        said.append(f"Test confirms that it keeps to the budget of {budget}.")
    if winner["role"] == "control":
        said.append("It is a control: none of the methods did better.")
    return said


def weak_base(rule: Rule, entries: list[Standing]) -> list[str]:
    """Warn of a base that the bestsellers match, as a budget on it protects nothing."""
    popular = [entry["chosen"][rule.settings.protected] for entry in entries if entry["name"] == "most_popular"]
    if not popular or popular[0] < rule.accuracy(rule.base):
        return []
    return ["The base is no more accurate than the bestseller list on validation: tune it before you act on this."]


def one_run(settings: CompareSettings, entries: list[Standing]) -> list[str]:
    """Describe a run, after its base if the lake has that."""
    advice = "`tailwise compare` picks the best setting, over several seeds and against controls."
    if len(entries) == 1:
        return [f"This is {label(entries[0])} alone, with no base to measure it against.", advice]
    return [f"Against the base on test, {label(entries[1])} changes {_changes(settings, entries[1])}.", advice]


def _changes(settings: CompareSettings, entry: Standing) -> str:
    names = settings.bias, settings.accuracy.weighting
    return " and ".join(f"{titles(settings)[name]} by {written(entry['test'][name]['change'])}" for name in names)
