"""Whole commands in processes of their own, from a built wheel, in a folder that has its own ``jobs`` package."""

import ipaddress
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import pytest

from tailwise.jobs.lake import LakeStore
from tailwise.recmodels.recommender import Recommender
from tests.recmodels import toys

ODD_USERS = {0: "007", 1: "7", 2: "9007199254740993"}
HISTORIES = {
    ODD_USERS.get(user, f"u-{user}"): [f"0{item}" for item in items]
    for user, items in enumerate(toys.lists(toys.tastes(())[0].items))
} | {"one event": ["00"]}
SETTINGS = ["model.width=16", "train.batch_size=32", "train.learning_rate=0.01", "spark.memory=1g"]
SETTINGS += ["train.epochs=60", "train.patience=60"]  # enough that Ctrl-C comes before the last
RUN = ["run", "log.csv", "--set=train.workers=2"]


@dataclass
class Outcome:
    code: int | None = None
    out: str = ""
    err: str = ""
    children: set = field(default_factory=set)
    addresses: set = field(default_factory=set)

    @property
    def survivors(self):
        alive = psutil.wait_procs(self.children, timeout=10)[1]
        return [child for child in alive if child.status() != psutil.STATUS_ZOMBIE]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("user")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", home]
    subprocess.run(build, cwd=Path(__file__).parents[2], check=True)
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"]
    subprocess.run([*install, "--no-index", "--target", home / "site", *home.glob("*.whl")], check=True)
    for package in ("jobs", "pipelines", "recmodels"):
        (home / package).mkdir()
        (home / package / "__init__.py").write_text("raise RuntimeError('the user\\'s own package was imported')")
    rows = [f"{user},{item}\n" for user, items in HISTORIES.items() for item in items]
    (home / "log.csv").write_text("user,item\n" + "".join(rows))
    return home


def tailwise(home, command, *arguments, interrupt_at=None, lake="lake"):
    """Watches the command's processes and their sockets. Ctrl-C goes to its whole group, as from a terminal."""
    line = [home / "site/bin/tailwise", command, f"--lake={lake}", *(f"--set={s}" for s in SETTINGS), *arguments]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (home, home / "site")))}
    outcome, out, err, deadline = Outcome(), home / "out", home / "err", time.monotonic() + 400
    signal.signal(signal.SIGINT, signal.default_int_handler)  # run in the background, we would hand on "ignore"
    with out.open("w") as stdout, err.open("w") as stderr:
        process = psutil.Popen(line, cwd=home, env=environment, stdout=stdout, stderr=stderr, start_new_session=True)
    while (code := process.poll()) is None:
        with suppress(psutil.NoSuchProcess):
            outcome.children |= set(process.children(recursive=True))
        for each in (process, *outcome.children):
            with suppress(psutil.Error):
                outcome.addresses |= {end.ip for c in each.net_connections("tcp") for end in (c.laddr, c.raddr) if end}
        if interrupt_at and interrupt_at(outcome, err.read_text()):
            os.killpg(process.pid, signal.SIGINT)
            interrupt_at = None
        if time.monotonic() > deadline:
            process.terminate()
        time.sleep(0.5)
    outcome.code, outcome.out, outcome.err = code, out.read_text(), err.read_text()
    return outcome


@pytest.fixture(scope="module")
def interrupted(home):
    return tailwise(home, *RUN, interrupt_at=lambda _, err: "epoch 2," in err)


@pytest.fixture(scope="module")
def finished(home, interrupted):
    outcome = tailwise(home, *RUN, "--json")
    assert outcome.code == 0, outcome.err
    return outcome


@pytest.fixture(scope="module")
def run_id(finished):
    return json.loads(finished.out)["train"]["run_id"]


def metrics_of(rows):
    key = ("split", "candidates", "weighting", "group", "metric", "k")
    return {tuple(row[name] for name in key): row["value"] for row in rows}


def test_ctrl_c_stops_training_and_the_same_command_resumes_it(interrupted, finished):
    assert (interrupted.code, interrupted.survivors) == (130, [])
    assert "train sasrec/dcr: epoch 1," not in finished.err  # the final fit, which follows, starts from its first
    assert "train sasrec/dcr: epoch 60," in finished.err


def test_ctrl_c_stops_spark(home):
    outcome = tailwise(home, *RUN, lake="other", interrupt_at=lambda outcome, _: outcome.addresses)
    assert (outcome.code, outcome.survivors) == (130, [])


@pytest.mark.slow
def test_ctrl_c_stops_the_job_that_follows_training(home):
    short = ["run", "log.csv", "--set=train.epochs=1", "--set=train.workers=2"]
    outcome = tailwise(home, *short, lake="third", interrupt_at=lambda _, err: "evaluate" in err)
    assert (outcome.code, outcome.survivors) == (130, [])


def test_engines_stay_on_loopback_keep_quiet_and_end_with_the_command(interrupted, finished):
    addresses = {ipaddress.ip_address(ip.removeprefix("::ffff:")) for ip in interrupted.addresses | finished.addresses}
    assert {address.is_loopback for address in addresses} == {True}
    assert finished.survivors == []
    assert not any(word in interrupted.err + finished.err for word in ("WARN", "INFO", "Traceback"))


def test_the_run_and_its_metrics_are_recorded(home, finished, run_id):
    lake = LakeStore.at(home / "lake")
    (run,) = lake.records("runs", run_id=run_id)
    assert (run["status"], run["events_version"], json.loads(run["config"])["train"]["workers"]) == ("done", 0, 2)
    metrics = metrics_of(lake.records("metrics", run_id=run_id))
    assert metrics["validation", "full", "ipw", "all", "ndcg", 10] == pytest.approx(run["validation"])
    assert json.loads(finished.out)["evaluate"]["users"]["test"] == {"evaluated": 120, "not_evaluated": 1}
    rows = lake.records("user_metrics", run_id=run_id, split="test", candidates="full", weighting="ipw")
    weights, values = zip(*((row["weight"], row["ndcg"]) for row in rows if row["k"] == 10), strict=True)
    mean = sum(weight * value for weight, value in zip(weights, values, strict=True)) / sum(weights)
    assert metrics["test", "full", "ipw", "all", "ndcg", 10] == pytest.approx(mean)


def test_every_user_gets_a_list_in_their_own_ids_from_their_whole_history(home, run_id):
    lake = LakeStore.at(home / "lake")
    rows = sorted(lake.records("recommendations", run_id=run_id), key=lambda row: row["rank"])
    model = Recommender(lake.model(run_id))
    for user, history in HISTORIES.items():
        own = [row for row in rows if row["user_id"] == user]
        assert [row["rank"] for row in own] == list(range(1, 11))
        assert not {row["item_id"] for row in own} & set(history)
        assert [row["score"] for row in own] == pytest.approx([s for _, s in model.recommend(history, user)], abs=1e-3)


def test_a_rerun_starts_no_engine_and_prints_the_table(home, finished):
    again = tailwise(home, *RUN)
    assert (again.code, again.children) == (0, set())
    assert "NDCG@10" in again.out


def test_one_worker_measures_what_two_did(home, finished, run_id):
    alone = tailwise(home, "evaluate", "--run", run_id, "--set=ray.cpus=1", "--set=evaluate.ks=[20,10,5]", "--json")
    assert "evaluate: started" in alone.err
    one, two = (metrics_of(json.loads(outcome.out)["evaluate"]["metrics"]) for outcome in (alone, finished))
    assert one == two


@pytest.mark.slow
def test_a_reranker_takes_over_the_finished_model(home, finished):
    outcome = tailwise(home, "train", "--set=train.workers=2", "--set=model.reranker=penalty", "--json")
    assert "epoch" not in outcome.err
    assert json.loads(outcome.out)["train"]["validation"] >= json.loads(finished.out)["train"]["validation"]


@pytest.mark.slow
def test_a_loss_that_is_not_finite_publishes_nothing(home, finished):
    outcome = tailwise(home, "train", "--set=train.learning_rate=1e30", "--set=model.backbone=mf")
    assert outcome.code == 1
    assert "not finite at step 2 of epoch 1" in outcome.err
    lake = LakeStore.at(home / "lake")
    (run,) = lake.records("runs", status="failed")
    assert not lake.model(run["run_id"]).exists()


def test_diagnose_reads_a_run_and_fits_a_classic_model(home, run_id):
    trained = tailwise(home, "diagnose", "--run", run_id, "--picture=dcr.png", "--json")
    assert list(json.loads(trained.out)["diagnose"]["vectors"]) == ["interest", "popularity"]
    assert (home / "dcr.png").read_bytes().startswith(b"\x89PNG")
    assert "separate head from tail" in tailwise(home, "diagnose", "--fit=eals").out
