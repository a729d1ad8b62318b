"""Random sequences of operations on a real lake, some cut short, against a plain model of what it must hold.

A service follows the lake all along. ``TAILWISE_SEQUENCES`` and ``TAILWISE_STEPS`` set how much the slow test does.
"""

import copy
import os
import random
import shutil
import socket
import threading
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count

import httpx
import pyarrow as pa
import pytest
import uvicorn
from deltalake import DeltaTable, write_deltalake

from tailwise.jobs import lake as lake_module
from tailwise.jobs.config import load_config
from tailwise.jobs.config.serving import ServeSettings
from tailwise.jobs.lake import parts, spark_tables
from tailwise.jobs.lake.attributes import attributes, blocks
from tailwise.jobs.lake.catalogue import CATALOGUE
from tailwise.jobs.lake.forgotten import forgotten
from tailwise.jobs.lake.releases import newest, releases
from tailwise.jobs.operations.clean import clean
from tailwise.jobs.operations.forget import forget
from tailwise.jobs.operations.publish import publish, roll_back
from tailwise.jobs.operations.withdraw import withdraw
from tailwise.jobs.preparation.ingest import ingest
from tailwise.jobs.rerank import rerank
from tailwise.jobs.run import run
from tailwise.jobs.serving.live import block, describe_live
from tailwise.jobs.serving.service.app import make_app
from tailwise.jobs.serving.service.following import Following
from tailwise.pipelines.errors import InputError
from tailwise.recmodels.data.ids import user_hash
from tailwise.recmodels.models.store import load_users
from tailwise.recmodels.policy.overlay import LIVE
from tailwise.recmodels.recommender import Recommender
from tests.jobs import shop
from tests.jobs.service import asked, caught_up, stalled
from tests.jobs.test_increments import counted, daily, events

SETTINGS = [*shop.SMALL, "train.epochs=1", "train.warm_start=true", "recommend.k=3", "input.removed=follow"]
SETTINGS += ["model.method=none", "clean.history_hours=0", "clean.keep_runs=0", "rules.available=in_stock"]
ITEMS = [shop.name("i", number) for number in range(300)]
OF_THE_LOG = ("deliver", "correct", "mistake", "append", "overwrite", "delete", "restore", "from_backup", "train")
OF_THE_LISTS = ("release", "rerank", "relist", "roll_back", "block", "lift", "sell_out", "restock", "forget", "stall")
STEPS = (*OF_THE_LOG, *OF_THE_LISTS, "release", "clean", "clean")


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


@contextmanager
def serving_here(lake):
    """Run the service in a thread, which saves each sequence the seconds of its imports."""
    with socket.create_server(("127.0.0.1", 0)) as listener, Following(lake, 0.1, print) as following:
        server = uvicorn.Server(uvicorn.Config(make_app(following, None, ServeSettings(), None), log_level="warning"))
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", trust_env=False) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


class Shop:
    """Each step changes the sources and the model, and gives the command that the lake must then be given."""

    def __init__(self, context, home, seed):
        self.context, self.lake, self.rng = context, context.lake, random.Random(seed)
        self.log, self.source, self.backup = home / "log", home / "source", home / "backup"
        self.day, self.files, self.from_files, self.client = 0, {}, set(), None
        self.forgotten, self.blocked, self.sold_out = set(), set(), set()
        self.released, self.histories = [], {}
        """The run and the length of each release that stands, and the events with which each run was released."""

    def copied(self, context_of, home, seed):
        shutil.copytree(self.lake.root, home / "lake")
        other = Shop(context_of(home / "lake", *SETTINGS), home, seed)
        for name in ("day", "files", "from_files", "released", "histories"):
            setattr(other, name, copy.deepcopy(getattr(self, name)))
        return other

    def expected(self):
        rows = DeltaTable(self.source).to_pyarrow_dataset().to_table().to_pylist() if self.source.exists() else []
        rows = self.from_files | {(row["user"], row["item"], row["time"]) for row in rows}
        return sorted(row for row in rows if row[0] not in self.forgotten)

    def _new(self):
        self.day += 1
        return shop.rows(self.day - 1, 150)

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

    def _publish(self, run_id, k, context=None):
        publish((context or self.context).updated({"recommend.k": k}), run_id, force=True)
        self.released += [(run_id, k)] * (self.released[-1:] != [(run_id, k)])
        self.histories.setdefault(run_id, self.expected())

    def release(self):
        return lambda: self._publish(dict(run(self.context, None))["train"]["run_id"], 3)

    def rerank(self):
        users = sorted({row[0] for row in self.expected()} | self.forgotten)
        rows = [(user, item, self.rng.random()) for user in users for item in self.rng.sample(ITEMS[:60], 30)]
        scores = shop.write(self.log.with_name(f"scores-{self.rng.random()}.csv"), rows, ("user", "item", "score"))
        log = shop.write(self.log.with_name("known.csv"), sorted(self.from_files)[:5])
        keys = ("rerank.strength=0.1", "recommend.k=3", "rules.available=in_stock")
        context = replace(self.context, config=load_config(settings=keys))
        return lambda: self._publish(dict(rerank(context, log, scores))["recommend"]["run_id"], 3, context)

    def relist(self):
        run_id, k = self.released[-1]
        return lambda: self._publish(run_id, 7 - k)

    def _a_listed_item(self):
        return self.rng.choice(sorted(item for items in self.lists().values() for item in items))

    def _stock(self, items):
        rows = [(item, int(item not in self.sold_out)) for item in items]
        file = shop.write(self.log.with_name("stock.csv"), rows, ("item", "in_stock"))
        return lambda: dict(describe_live(self.context, file, "item"))

    def sell_out(self):
        self.sold_out |= {self._a_listed_item(), self._a_listed_item()}
        return self._stock(self.sold_out)

    def restock(self):
        self.sold_out = set()
        return self._stock(ITEMS)

    def stall(self):
        def command():
            with stalled(self.lake.root / LIVE):
                self.check_requests()
                assert self.client.get("/health").json()["behind"]

        return command

    def block(self):
        self.blocked.add(item := self._a_listed_item())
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
        if len(self.released) < 2 or not self.lake.records("runs", run_id=self.released[-2][0]):
            return self.relist()
        self.released.pop()
        current = self._current()["release"]
        return lambda: roll_back(self.context) if self._current()["release"] == current else block(self.context, [])

    def forget(self):
        self.forgotten.add(user := self.rng.choice(self.expected())[0])
        return lambda: forget(self.context, [user])

    def clean(self):
        kept = {key for key, _ in self.released[-2:] if self.lake.records("runs", run_id=key)}

        def command():
            assert kept.isdisjoint(clean(self.context)["removed_runs"])

        return command

    def _current(self):
        return newest(releases(self.lake), "current") or {}

    def lists(self):
        return shop.listed(self.lake, "recommendations", self._current().get("run_id", "none"))

    def _users(self):
        return self.rng.sample(sorted(self.lists()), 6)

    def check_requests(self):
        """What the lake has recorded holds at once, however its command ended."""
        items = attributes(self.lake, "item")
        closed = {*blocks(self.lake), *items.ids.filter(items.columns["in_stock"].holds(["0"])).to_pylist()}
        for user in self._users():
            assert closed.isdisjoint([*asked(self.client, user_id=user), *asked(self.client, user_id=user, k=300)])
        for user in (user for user in self.forgotten if user_hash(user) in forgotten(self.lake)):
            assert self.client.post("/recommend", json={"user_id": user}).json()["fallback"]
        return closed

    def check(self):
        assert events(self.lake) == self.expected()
        assert daily(self.lake) == counted(self.expected())
        for name in (name for name in CATALOGUE if self.lake.version(name) is not None):
            rows = self.lake.records(name)
            assert not CATALOGUE[name].by_user or self.forgotten.isdisjoint(row["user_id"] for row in rows), name
        for file in self.lake.root.glob("models/**/model.json"):
            assert self.forgotten.isdisjoint(load_users(file.parent)["user_id"].to_pylist())
        assert [self._current().get("run_id")] == [run_id for run_id, _ in self.released[-1:] or [(None, 0)]]
        if self.client:
            self.check_lists(*self.released[-1])

    def check_lists(self, run_id, k):
        closed, lists, model = self.check_requests(), self.lists(), Recommender(self.lake.model(run_id))
        assert closed == self.blocked | self.sold_out
        assert {len(set(items) - closed) for items in lists.values()} == {k}
        assert closed.isdisjoint(dict(model.recommend([], k=1000)))
        caught_up(self.client)
        for user in self._users():
            history = [item for who, item, _ in self.histories[run_id] if who == user]
            assert list(dict(model.recommend(history, user, k))) == lists[user]
            assert asked(self.client, user_id=user) == asked(self.client, user_id=user, block=[]) == lists[user]

    def take(self, step, dies_at=None):
        print(step, dies_at)
        before, listed = events(self.lake), self.lists()
        command = getattr(self, step)()
        if dies_at is not None:
            with dying_at(dies_at):
                command()
            assert step == "mistake" or events(self.lake) in (before, self.expected())
            closed = self.check_requests()
            for user, items in self.lists().items():  # whole, or without just the rows that have had to go
                assert len(set(items)) in (3, 4) or items == [item for item in listed[user] if item not in closed]
        command()
        self.check()

    def go_through(self, steps):
        with serving_here(self.lake) as self.client:
            for step in steps:
                self.take(step, self.rng.randrange(12) if self.rng.random() < 0.4 else None)


@pytest.fixture(scope="module")
def opened(context_of, tmp_path_factory):
    home = tmp_path_factory.mktemp("shop")
    first = Shop(context_of(home / "lake", *SETTINGS), home, 0)
    for step in ("deliver", "restock", "release"):
        first.take(step)
    return first


@pytest.mark.parametrize("seed", range(3))
def test_a_short_sequence(opened, context_of, tmp_path, seed):
    model = opened.copied(context_of, tmp_path, seed)
    steps = ("block", "sell_out", "relist", "roll_back", "stall", "clean", *["forget"] * (seed == 0))
    model.go_through(model.rng.sample(steps, len(steps)))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("TAILWISE_SEQUENCES", "2"))))
def test_a_long_random_sequence(opened, context_of, tmp_path, seed):
    model, length = opened.copied(context_of, tmp_path, seed), int(os.environ.get("TAILWISE_STEPS", "30"))
    model.go_through(model.rng.sample(2 * STEPS, length))
