"""Real processes are killed, files are cut and a disk fills up. A rerun must end as an undisturbed run does."""

import os
import shutil
import subprocess
import threading
from contextlib import contextmanager

import pytest

from infra.tables import differing_tables
from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.catalogue import TABLES
from tests.jobs import shop
from tests.jobs.processes import Command, survivors

pytestmark = pytest.mark.slow
SETTINGS = [*shop.SMALL, "train.workers=2", "shards.at_least=8", "spark.memory=1g"]


def tailwise(job, lake, *arguments, **options):
    return Command(job, *arguments, f"--lake={lake}", *(f"--set={setting}" for setting in SETTINGS), **options)


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return shop.write(
        tmp_path_factory.mktemp("log") / "log.csv", [*shop.rows(0, 600), *shop.rows(1, 600), ("u", "", 1)]
    )


@pytest.fixture(scope="module")
def undisturbed(log, tmp_path_factory):
    """The finished lake, beside a copy from before its training."""
    lake = tmp_path_factory.mktemp("undisturbed") / "lake"
    tailwise("prepare", lake, log).succeeds()
    shutil.copytree(lake, lake.with_name("prepared"))
    tailwise("run", lake, "--publish").succeeds()
    return LakeStore.at(lake)


def weights(lake):
    (file,) = lake.glob("models/[0-9a-f]*/weights.safetensors")
    return file.read_bytes()


def appears(lake, pattern):
    return lambda: any(lake.glob(pattern))


@contextmanager
def reader(lake, whole):
    """All the while, each table has no rows or all of them."""
    sizes, stop, halves = {name: len(whole.records(name)) for name in TABLES if name != "steps"}, threading.Event(), []

    def read():
        while not stop.wait(1):
            for name, size in sizes.items():
                try:
                    if (found := len(LakeStore.at(lake).records(name))) not in (0, size):
                        halves.append((name, found))
                except Exception as error:
                    halves.append((name, error))

    thread = threading.Thread(target=read)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()
    assert halves == []


def test_the_driver_is_killed_in_every_job(log, undisturbed, tmp_path):
    lake, orphans = tmp_path / "lake", []
    with reader(lake, undisturbed):
        for moment in (
            "items/*.parquet",
            "events/_delta_log/*.json",  # stored, but neither counted nor recorded
            "item_popularity/*/*.parquet",
            "propensities/_delta_log/*.json",
            "sequences/*/*/*.parquet",
            "checkpoints/*/epoch-000002",
            "user_metrics/_delta_log/*.json",
            "fallback/_delta_log/*.json",
        ):
            orphans += tailwise("run", lake, log).until(appears(lake, moment)).kill()
        tailwise("run", lake, log).succeeds()
        publishing = tailwise("publish", lake)
        orphans += publishing.until(lambda: "gate: started" in publishing.process.stdout.readline()).kill()
        assert not LakeStore.at(lake).records("releases")
        tailwise("publish", lake).succeeds()
    assert differing_tables(LakeStore.at(lake), undisturbed) == []
    assert weights(lake) == weights(undisturbed.root)

    history, commits = "--set=clean.history_hours=0", set(lake.glob("*/_delta_log/*.json"))
    tailwise("clean", lake, history).until(lambda: set(lake.glob("*/_delta_log/*.json")) - commits, 0).kill()
    tailwise("clean", lake, history).succeeds()
    assert differing_tables(LakeStore.at(lake), undisturbed) == []
    tailwise("forget", lake, "u9").until(lambda: LakeStore.at(lake).data_version("sequences")).kill()
    tailwise("forget", lake, "u9").succeeds()
    tailwise("forget", shutil.copytree(undisturbed.root, tmp_path / "other"), "u9").succeeds()
    assert differing_tables(LakeStore.at(lake), LakeStore.at(tmp_path / "other")) == []
    assert "events" in differing_tables(LakeStore.at(lake), undisturbed)
    assert survivors(orphans) == []


def test_a_worker_is_killed_mid_epoch_and_the_checkpoint_that_it_needs_is_cut(undisturbed, tmp_path):
    lake = shutil.copytree(undisturbed.root.with_name("prepared"), tmp_path / "lake")
    training = tailwise("train", lake).until(appears(lake, "checkpoints/*/epoch-000002/curve.json"))
    children = training.process.children(recursive=True)
    workers = [child for child in children if "RayTrainWorker" in " ".join(child.cmdline())]
    assert len(workers) == 2
    workers[1].kill()
    os.truncate(max(lake.glob("checkpoints/*/*/latest.safetensors")), 100)
    assert not any(lake.glob("models/*"))
    training.succeeds()
    assert weights(lake) == weights(undisturbed.root)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_scheduler_stops_training_and_the_same_command_resumes_it(undisturbed, tmp_path, workers):
    lake = shutil.copytree(undisturbed.root.with_name("prepared"), tmp_path / "lake")
    own = [f"--set={each}" for each in (*SETTINGS, f"train.workers={workers}", "train.epochs=99", "train.patience=99")]
    training = Command("train", f"--lake={lake}", *own).until(appears(lake, "checkpoints/*/epoch-000002/curve.json"))
    children = training.process.children(recursive=True)
    training.process.terminate()
    code, output = training.end()
    assert (code, "interrupted" in output, survivors(children)) == (130, True, []), output
    assert [row["status"] for row in LakeStore.at(lake).records("runs")] == ["interrupted"]
    output = Command("train", f"--lake={lake}", *own).succeeds()
    assert ("epoch 1," in output.split("epoch 99,")[0], "epoch 99," in output) == (False, True)


def test_a_full_disk_is_named_and_costs_nothing(log, undisturbed, tmp_path):
    disk, lake = tmp_path / "disk", tmp_path / "disk" / "lake"
    disk.mkdir()
    hold = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-ec",
        'mount -t tmpfs -o size=8m none "$0"; echo; cat',
        disk,
    ]
    with subprocess.Popen(hold, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user cannot mount a small file system")
        inside = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        seen = tmp_path.joinpath(f"/proc/{holder.pid}/root", disk.relative_to("/"))
        for moment in ("lake/users/_delta_log/*.json", "lake/checkpoints/*/epoch-000002"):
            command = tailwise("run", lake, log, before=inside).until(appears(seen, moment))
            with (seen / "ballast").open("wb", buffering=0) as ballast:
                while command.process.poll() is None:  # also what the command frees
                    try:
                        ballast.write(bytes(1 << 16))
                    except OSError:
                        threading.Event().wait(0.002)
            code, output = command.end()
            assert (code, "a disk is full" in output, "Traceback" in output) == (1, True, False), output
            (seen / "ballast").unlink()
        tailwise("run", lake, log, "--publish", before=inside).succeeds()
        copy = shutil.copytree(seen / "lake", tmp_path / "copy")
    assert differing_tables(LakeStore.at(copy), undisturbed) == []
    assert weights(copy) == weights(undisturbed.root)


def test_of_two_schedulers_one_writes_and_the_other_waits_or_leaves(log, undisturbed, tmp_path):
    lake = tmp_path / "lake"
    both = [tailwise("prepare", lake, log, "--set=lock.wait=600") for _ in range(2)]
    both[0].until(appears(lake, "tailwise.json"))
    code, output = tailwise("prepare", lake, log).end()
    assert (code, "another command is writing" in output) == (1, True)
    assert sorted("all read before" in each.succeeds() for each in both) == [False, True]
    assert differing_tables(LakeStore.at(lake), LakeStore.at(undisturbed.root.with_name("prepared"))) == []
