"""Who and what an evaluation left out, in words."""

_CAUSES = {
    "users": {
        "inactive": "with no event in it",
        "no_history": "with no earlier event",
        "cold_history": "whose history holds only cold items",
        "repeats": "who only repeated items",
    },
    "events": {
        "as_history": "given as history",
        "repeats": "repeats",
        "no_history": "of users with no earlier event",
        "cold_history": "of users whose history holds only cold items",
    },
}


def causes(counts: dict[str, int], kind: str) -> str:
    """The ``users`` or the ``events`` of a census that were not evaluated."""
    return ", ".join(f"{counts[key]:,} {words}" for key, words in _CAUSES[kind].items() if counts.get(key))
