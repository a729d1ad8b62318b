"""Random sequences of operations on a real lake, some cut short, against a plain model of what it must hold."""

import os
import random
import shutil
from contextlib import contextmanager, suppress
from itertools import count

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from tailwise.jobs import lake as lake_module
from tailwise.jobs.lake import parts, spark_tables
from tailwise.jobs.lake.catalogue import CATALOGUE
from tailwise.jobs.lake.releases import newest, releases
from tailwise.jobs.operations.clean import clean
from tailwise.jobs.operations.forget import forget
from tailwise.jobs.operations.publish import publish, roll_back
from tailwise.jobs.operations.withdraw import withdraw
from tailwise.jobs.preparation.ingest import ingest
from tailwise.jobs.run import run
from tailwise.jobs.serving.live import block
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.models.store import load_users
from tailwise.recmodels.recommender import Recommender
from tests.jobs import shop
from tests.jobs.test_increments import counted, daily, events

K = 3
SETTINGS = [*shop.SMALL, "train.epochs=1", "train.warm_start=true", f"recommend.k={K}", "input.removed=follow"]
SETTINGS += ["model.method=none", "clean.history_hours=0", "clean.keep_runs=0"]
STEPS = ("deliver", "correct", "mistake", "append", "overwrite", "delete", "restore", "from_backup")
STEPS += ("train", "release", "release", "block", "lift", "roll_back", "forget", "clean", "clean")


class Killed(BaseException):
    pass


@contextmanager
def dying_at(access):
    """Nothing reaches the lake's tables from the given access on. ``test_faults`` kills real processes."""
    accesses = count()

    def check(root):
        if next(accesses) >= access:
            raise Killed

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for module in (lake_module, spark_tables, parts):
            patch.setattr(module, "check_lease", check)
        yield


class Shop:
    """Each step changes the sources and the model, and gives the command that the lake must then be given."""

    def __init__(self, context, home, seed):
        self.context, self.lake, self.rng = context, context.lake, random.Random(seed)
        self.log, self.source, self.backup = home / "log", home / "source", home / "backup"
        self.days, self.files, self.from_files = count(), {}, set()
        self.forgotten, self.blocked, self.released = set(), set(), []

    def expected(self):
        rows = DeltaTable(self.source).to_pyarrow_dataset().to_table().to_pylist() if self.source.exists() else []
        rows = self.from_files | {(row["user"], row["item"], row["time"]) for row in rows}
        return sorted(row for row in rows if row[0] not in self.forgotten)

    def _new(self):
        return shop.rows(next(self.days), 150)

    def _file(self, name, rows):
        self.files[name] = rows
        self.from_files |= set(rows)
        shop.write(self.log / name, [*rows, (rows[0][0], "i", "never")])
        return lambda: ingest(self.context, str(self.log))

    def deliver(self):
        repeated = self.rng.sample(sorted(self.from_files), min(5, len(self.from_files)))
        return self._file(f"{self.rng.random():.6f}.csv", self._new() + repeated)

    def correct(self):
        name = self.rng.choice(sorted(self.files))
        late = [(user, f"i{self.rng.randrange(40)}", time + 1000) for user, _, time in self.files[name][:3]]
        return self._file(name, self.files[name][1:] + late)

    def mistake(self):
        wrong = shop.write(self.log.with_name("wrong.csv"), self._new())
        ingest(self.context, wrong)

        def command():
            with suppress(InputError):  # it is gone already
                withdraw(self.context, [wrong])

        return command

    def _follow(self):
        return lambda: ingest(self.context, str(self.source))

    def append(self, mode="append"):
        if self.source.exists() and not self.backup.exists():
            shutil.copytree(self.source, self.backup)
        write_deltalake(
            self.source, pa.table(list(zip(*self._new(), strict=True)), ["user", "item", "time"]), mode=mode
        )
        return self._follow()

    def overwrite(self):
        return self.append("overwrite")

    def delete(self):
        if not self.source.exists():
            return self.append()
        DeltaTable(self.source).delete(f"time % 7 = {self.rng.randrange(7)}")
        return self._follow()

    def restore(self):
        if not self.source.exists() or not (version := DeltaTable(self.source).version()):
            return self.append()
        DeltaTable(self.source).restore(self.rng.randrange(version))
        return self._follow()

    def from_backup(self):
        if self.backup.exists():
            shutil.rmtree(self.source)
            shutil.copytree(self.backup, self.source)
        return self.append()

    def train(self):
        return lambda: dict(run(self.context, None))

    def release(self):
        def command():
            run_id = dict(run(self.context, None))["train"]["run_id"]
            publish(self.context, force=True)
            self.released += [run_id] * (self.released[-1:] != [run_id])

        return command

    def block(self):
        listed = sorted(row["item_id"] for row in self.lake.records("recommendations")) or ["i8"]
        self.blocked.add(item := self.rng.choice(listed))
        return lambda: block(self.context, [item])

    def lift(self):
        if not self.blocked:
            return self.block()
        self.blocked.remove(item := min(self.blocked))

        def command():
            try:
                block(self.context, [item], lift=True)
            except InputError:  # it is lifted already
                block(self.context, [])

        return command

    def roll_back(self):
        if len(self.released) < 2 or not self.lake.records("runs", run_id=self.released[-2]):
            return self.release()
        self.released.pop()
        return lambda: self._current() == self.released[-1] or roll_back(self.context)

    def forget(self):
        self.forgotten.add(user := self.rng.choice(self.expected())[0])
        return lambda: forget(self.context, [user])

    def clean(self):
        kept = {key for key in self.released[-2:] if self.lake.records("runs", run_id=key)}

        def command():
            assert kept.isdisjoint(clean(self.context)["removed_runs"])

        return command

    def _current(self):
        return (newest(releases(self.lake), "current") or {}).get("run_id")

    def whole_lists(self, run_id):
        lists = shop.listed(self.lake, "recommendations", run_id)
        assert {len(set(items)) for items in lists.values()} == {K}
        return lists

    def check(self):
        assert events(self.lake) == self.expected()
        assert daily(self.lake) == counted(self.expected())
        assert [self._current()] == (self.released[-1:] or [None])
        for run_id in self.released[-1:]:
            lists = self.whole_lists(run_id)
            assert self.blocked.isdisjoint(item for items in lists.values() for item in items)
            assert self.blocked.isdisjoint(dict(Recommender(self.lake.model(run_id)).recommend([], k=1000)))
        for name in (name for name, table in CATALOGUE.items() if table.by_user):
            assert self.forgotten.isdisjoint(row["user_id"] for row in self.lake.records(name)), name
        for file in self.lake.root.glob("models/**/model.json"):
            assert self.forgotten.isdisjoint(load_users(file.parent)["user_id"].to_pylist())

    def take(self, step, dies_at=None):
        print(step, dies_at)
        before = events(self.lake)
        command = getattr(self, step)()
        if dies_at is not None:
            with dying_at(dies_at):
                command()
            assert step == "mistake" or events(self.lake) in (before, self.expected())
            if current := self._current():
                self.whole_lists(current)
        command()
        self.check()


def test_a_short_sequence(context_of, tmp_path):
    model = Shop(context_of(tmp_path / "lake", *SETTINGS), tmp_path, 0)
    for step, dies_at in (("deliver", None), ("release", None), ("block", 1), ("forget", 9), ("clean", None)):
        model.take(step, dies_at)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("TAILWISE_SEQUENCES", "2"))))
def test_a_long_random_sequence(context_of, tmp_path, seed):
    model = Shop(context_of(tmp_path / "lake", *SETTINGS), tmp_path, seed)
    for step in ("deliver", "append", "release", *model.rng.sample(2 * STEPS, 2 * len(STEPS))):
        model.take(step, model.rng.randrange(12) if model.rng.random() < 0.4 else None)
