"""What a search tried, chose and gained, in a few lines."""

from collections.abc import Iterator

from tailwise.jobs.training.searching import AutoResult

_AGAIN = "--set auto.search_again=true searches anew"


def describe_choice(result: AutoResult) -> Iterator[str]:
    """Say which model a config with no ``model`` key gets, and why."""
    if "account" not in result:
        why = "validation has no user to choose by" if "provisional" in result else f"this lake's own; {_AGAIN}"
        yield f"Model: {result['model']}, {why}"
    elif not result["searched"]:
        yield f"Model: {result['model']}, as a search chose before; {_AGAIN}"
    else:
        yield from _search(result)
    if result["model"].endswith("quality"):
        yield "  the lake has enough random traffic, so an item term that is learned from it replaces the penalty"


def _search(result: AutoResult) -> Iterator[str]:
    account, settings = result["account"], result["settings"]
    sample = f" in a sample of {account['events']:,} events" if account["events"] < result["of_events"] else ""
    yield f"Auto: searched for {account['seconds']:.0f} s, judged by {account['users']:,} validation users{sample}"
    tried = [f"{trial['name']} {trial['ndcg']:.4f}" for trial in account["trials"] if trial["ndcg"] is not None]
    yield f"  tried, by NDCG@10 on items new to the user: {', '.join(tried)}"
    if skipped := [f"{trial['name']} ({trial['note']})" for trial in account["trials"] if trial["ndcg"] is None]:
        yield f"  not tried: {', '.join(skipped)}"
    backbones, _, method = result["model"].partition("/")
    trained = method.removesuffix("penalty").removesuffix("allocation").removesuffix("quality").removesuffix(" + ")
    members = backbones.split("+")
    members[0] += f" with {trained}" if trained else ""
    signals = "recent and all-time popularity" if settings["model"]["blend"].get("trend") else "popularity"
    yield f"  chose {'a blend of ' if members[1:] else ''}{' and '.join(members)}, weighed together with {signals}"
    repeats = "never recommends" if settings["exclude_seen"] else "also recommends"
    share = f": {account['repeat_share']:.0%} of validation's targets are such" if account["repeat_share"] else ""
    yield f"  it {repeats} items that the user has had{share}"
    popular, before, chosen = account["most_popular"], account["undebiased"], account["chosen"]
    yield (
        f"  on validation, NDCG@10 is {chosen['ndcg']:.4f} against the bestsellers' {popular['ndcg']:.4f}, and the "
        f"lists hold {chosen['items']:,} items against {popular['items']:,}"
    )
    if chosen == before:
        yield "  debiasing did not help here: any of it cost more accuracy than train.guard allows"
    else:
        yield (
            f"  debiasing took NDCG@10 from {before['ndcg']:.4f} to {chosen['ndcg']:.4f}, the items from "
            f"{before['items']:,} to {chosen['items']:,}, and Gini from {before['gini']:.3f} to {chosen['gini']:.3f}"
        )
