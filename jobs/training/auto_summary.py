"""What the default model is for one log, and what went into it, in a few lines."""

from collections.abc import Iterator

from tailwise.jobs.training.searching import AutoResult
from tailwise.recmodels.evaluation.intervals import written
from tailwise.recmodels.fitting.account import Account, Contribution

_AGAIN = "--set auto.search_again=true decides anew"
_TITLES = {"dcr": "SASRec with DCR", "iid": "SASRec with IID", "als": "ALS", "follows": "what follows what"}
_TITLES["lately"] = "what sells near the user's items"
_REPEATS = {
    True: "it never recommends items that the user has had",
    False: "any place may hold an item that the user has had",
    "mostly": "at most three places in ten hold items that the user has had",
}


def describe_choice(result: AutoResult) -> Iterator[str]:
    """Say which model a config with no ``model`` key gets, and how its lists are used."""
    settings = result["settings"]
    why = "" if result["searched"] else f", as this lake has it; {_AGAIN}"
    yield f"Model: {result['model']}{'; validation has no user to tune it by' if 'provisional' in result else why}"
    if hours := settings.get("train", {}).get("live_hours"):
        span = f"{hours / 24:,g} days" if hours > 48 else f"{hours:g} hours"
        cause = ", as items come and go that fast" if result.get("turns_over") else ""
        yield f"  lists are taken to stay live for {span}{cause}; train.live_hours sets that"
    if "repeat_share" in result:
        yield f"  {_REPEATS[settings['exclude_seen']]}: {result['repeat_share']:.0%} of validation's targets are such"
    if result["model"].endswith("quality"):
        yield "  the lake has enough random traffic, so an item term that is learned from it replaces the prices"


def describe_fit(account: Account) -> Iterator[str]:
    """Say what a two-stage model learned from, what each source added, and what spreading cost."""
    if account.get("topped_up"):
        yield "  few events are new, so only the trends were counted again; the rest is of the last full fit"
    rankers = (f"{kind} for {job}, from {account['labels'][job]:,} hits" for job, kind in account["rankers"].items())
    yield f"  rankers, from {account['cuts']} cuts: {'; '.join(rankers)}"
    yield f"  what each source adds to NDCG@10 on items new to the user, by {account['users']:,} users:"
    yield from (f"    {_contribution(each)}" for each in account["sources"])
    if (spreading := account.get("spreading")) is None:
        return
    (before, after), ginis = spreading["items"], spreading["gini"]
    if ginis[0] == ginis[1]:
        yield "  debiasing did not help here: any of it cost more accuracy than train.guard allows"
        return
    changes = " and ".join(f"{change:+.1%} on {job}" for job, change in spreading["changes"].items())
    hit = "the items hit from {:,} to {:,}, ".format(*spreading["items_hit"]) if "items_hit" in spreading else ""
    yield (
        f"  on validation, spreading changed NDCG@10 by {changes}; it took {hit}the items listed from {before:,} to "
        f"{after:,}, and Gini from {ginis[0]:.3f} to {ginis[1]:.3f}"
    )
    if "likes" in spreading:
        yield "  by the log's own labels, it took the listed items' like rate from {:.1%} to {:.1%}".format(
            *spreading["likes"]
        )


def _contribution(own: Contribution) -> str:
    said = own["note"] if own["gain"] is None else written(own["gain"])
    return f"{_TITLES.get(own['source'], own['source'])}: {said}{'' if own['kept'] else ', so it is left out'}"
