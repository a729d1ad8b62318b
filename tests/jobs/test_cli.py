"""The installed command, where it ends before an engine has started."""

import os
import socket
import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.main import get_command

from tailwise.jobs.cli import GROUPS, app
from tailwise.jobs.cli.summaries import describe
from tailwise.jobs.config import load_config
from tailwise.jobs.config.engines import SparkSettings
from tailwise.jobs.engines.java import delta_jars, find_java
from tests.jobs.processes import TAILWISE

RUN = ["run", "log.csv", "--lake", "lake"]


@pytest.fixture
def tailwise(tmp_path):
    (tmp_path / "log.csv").write_text("user,item\na,b\n")

    def call(*arguments, **environment):
        command = [TAILWISE, *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)
        assert not (tmp_path / "lake").exists()
        assert "Traceback" not in done.stderr
        return done.returncode, done.stderr.splitlines()[-1]

    return call


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.csv", "--lake", "lake"], "no log at absent.csv"),
        ([*RUN, "--set", "train.worker=2"], "did you mean train.workers?"),
        ([*RUN, "--set", "train.workers=9999"], "cores take at most"),
        ([*RUN, "--preset", "best"], "there is no preset 'best'"),
        ([*RUN, "--config", "absent.yaml"], "cannot read the config absent.yaml"),
        ([*RUN, "--set", "spark.jars=[absent.jar]"], "absent.jar"),
        (["run", "log.csv", "--lake", "log.csv"], "the lake must be a folder"),
        (["run", "log.csv", "--lake", "lake/a%20b"], "a path with %20 in it"),
        (["train", "--lake", "lake"], "run `tailwise ingest` first"),
        (["evaluate", "--lake", "lake", "--run", "' OR 1"], "there is no finished run ' OR 1"),
        (["compare", *RUN[1:], "--set", "compare.methods=[dcrr]"], "compare.methods: 'dcrr'"),
        (["tune", *RUN[1:], "--out", "absent/best.yaml"], "a folder that exists"),
        (["audit", "log.csv", "absent.csv"], "no log at absent.csv"),
        (["inspect", "absent.csv"], "no log at absent.csv"),
        (["status", "--lake", "lake"], "there is no lake at"),
        (["rollback", "--lake", "lake"], "no earlier release"),
        ([*RUN, "--set", "recommend.block=absent.txt"], "recommend.block: cannot read absent.txt"),
        (["run", "log.csv", "--lake", "s3://key:secret@bucket/lake"], "must hold no credentials"),
        (["run", "log.csv", "--lake", "abfss://shop@firm.dfs.core.windows.net/x?sv=1&sig=2"], "hold no credentials"),
        (["status", "--lake", "abfss://shop@firm.dfs.core.windows.net/x"], "set AZURE_STORAGE_ACCOUNT_NAME to firm"),
        (["status", "--lake", "gs://bucket/lake"], "neither a path on a local or mounted file system"),
        (["simulate", "."], "overwrites nothing"),
    ],
)
def test_bad_input_exits_2_with_the_cause(tailwise, arguments, message):
    code, line = tailwise(*arguments)
    assert code == 2
    assert message in line


def test_a_second_writer_is_turned_away_until_the_first_has_died(tailwise, tmp_path):
    hold = "from tailwise.jobs.lake import LakeStore\nwith LakeStore.at('busy').locked(): input('held\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", hold], cwd=tmp_path, **pipes) as first:
        first.stdout.readline()
        code, line = tailwise("train", "--lake", "busy")
        assert (code, "another command is writing" in line) == (1, True)
        assert "has no results" in tailwise("report", "--lake", "busy", "--out", "report.html")[1]
        first.kill()
    assert "has no events" in tailwise("train", "--lake", "busy")[1]


def test_a_missing_or_old_java_says_what_to_install(tailwise, tmp_path):
    code, line = tailwise(*RUN, JAVA_HOME=str(tmp_path))
    assert (code, line.startswith("tailwise: no Java found"), "install Java 17" in line) == (1, True, True)
    java = tmp_path / "bin" / "java"
    java.parent.mkdir()
    java.write_text("#!/bin/sh\necho 'java version \"1.8.0_402\"' >&2\n")
    java.chmod(0o755)
    assert "Java 8 is too old for Spark: install Java 17" in tailwise(*RUN, JAVA_HOME=str(tmp_path))[1]


def test_a_failed_fetch_says_so_in_one_line(tailwise, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        mirror = f"spark.jar_repository=http://127.0.0.1:{closed.getsockname()[1]}"
        code, line = tailwise(*RUN, "--set", mirror, TAILWISE_CACHE=str(tmp_path / "cache"))
    assert code == 1
    assert line.startswith("tailwise: could not fetch delta-spark")


def test_jars_come_from_a_mirror_once(tmp_path, monkeypatch):
    java, mirror = find_java(), tmp_path / "mirror"
    jars = delta_jars(java, SparkSettings())
    for jar in jars:
        copy = mirror.joinpath("io", "delta", *jar.stem.rsplit("-", 1), jar.name)
        copy.parent.mkdir(parents=True)
        copy.write_bytes(jar.read_bytes())
    monkeypatch.setenv("TAILWISE_CACHE", str(tmp_path / "cache"))
    settings = SparkSettings(jar_repository=mirror.as_uri())
    fetched = delta_jars(java, settings)
    mirror.rename(tmp_path / "gone")
    assert delta_jars(java, settings) == fetched != jars
    assert [jar.read_bytes() for jar in fetched] == [jar.read_bytes() for jar in jars]


@pytest.mark.parametrize(
    ("module", "heavy"),
    [("cli", {"pydantic", "numpy", "torch", "pyspark"}), ("cli.session", {"scipy", "torch", "pyspark", "ray"})],
)
def test_help_and_the_start_of_a_command_import_nothing_heavy(module, heavy):
    script = f"import sys, tailwise.jobs.{module}; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_the_result_says_when_debiasing_did_worse_and_when_users_were_sampled():
    def evaluation(plain, weighted):
        key = {"split": "test", "candidates": "full", "group": "all", "metric": "ndcg", "k": 10}
        rows = [key | {"weighting": "none", "value": plain}, key | {"weighting": "ipw", "value": weighted}]
        nothing = {"census": {}, "headline": {}, "likes": {}, "warnings": []}
        return {"metrics": rows, "users": {"test": {"evaluated": 5, "not_evaluated": 1}}} | nothing

    results = {"base_evaluate": evaluation(0.2, 0.2), "evaluate": evaluation(0.3, 0.1)}
    text = " ".join(map(str, describe("evaluate", results, load_config(settings=["evaluate.user_share=0.1"]))))
    assert "dcr is worse than the base when weighted and better than it when plain" in text
    assert "in a sample of 10%" in text


def test_help_has_every_command_in_a_group_and_the_command_knows_its_version_and_completes():
    assert sorted(name for _, names in GROUPS.values() for name in names) == sorted(get_command(app).commands)
    said = subprocess.check_output([TAILWISE, "--help"], text=True)
    assert said.index("Start here:") < said.index("  inspect ") < said.index("Release:") < said.index("  rollback ")
    assert subprocess.check_output([TAILWISE, "--version"], text=True) == f"tailwise {version('tailwise')}\n"
    typing = {"_TAILWISE_COMPLETE": "complete_bash", "COMP_WORDS": "tailwise ro", "COMP_CWORD": "1"}
    assert subprocess.check_output([TAILWISE], env=os.environ | typing, text=True).split() == ["rollback"]
