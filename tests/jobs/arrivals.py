"""A simulated shop in which items and users keep arriving, and an item sells best soon after it has come."""

import numpy as np

from tests.jobs.shop import DAY, START

DAYS, TASTES = 100, 8


def events(users=700, items=480, repeats=0.0):
    """(user, item, time) rows, oldest first. A user has one taste, and stays for about a month."""
    rng, rows = np.random.default_rng(0), []
    arrived, appeal = rng.uniform(-30, DAYS, items), rng.lognormal(0, 0.7, items)
    for user in range(users):
        taken = []
        for day in np.sort(rng.uniform(-20, DAYS) + rng.uniform(0, 35, 16)):
            chances = (arrived < day) * appeal * np.exp((arrived - day).clip(max=0) / 25)
            chances *= np.where(np.arange(items) % TASTES == user % TASTES, 1, 0.02)
            chances[taken] = 0
            if 0 <= day < DAYS:
                again = taken and rng.random() < repeats
                taken.append(rng.choice(taken) if again else rng.choice(items, p=chances / chances.sum()))
                rows.append((f"u{user}", f"i{taken[-1]}", START + int(day * DAY)))
    return sorted(rows, key=lambda row: row[2])


def by_user(rows):
    found = {}
    for user, item, _ in rows:
        found.setdefault(user, []).append(item)
    return found
