"""The files in infra/. A test that needs a program from outside Python says so when it is skipped."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import typer
import yaml

from tailwise.jobs.cli import app
from tailwise.jobs.config import load_config
from tailwise.jobs.config.engines import SparkSettings
from tailwise.jobs.engines.java import delta_jars, find_java
from tailwise.jobs.lake import LakeStore
from tailwise.jobs.lake.releases import releases
from tests.jobs import shop
from tests.jobs.processes import TAILWISE

ROOT = Path(__file__).parents[2]
INFRA = ROOT / "infra"


def program(variable, name):
    return shutil.which(os.environ.get(variable, name)) or pytest.skip(
        f"{name} is neither on the PATH nor in {variable}"
    )


def manifest(name):
    return yaml.safe_load((INFRA / "k8s" / name).read_text())


def test_the_manifests_call_commands_and_keys_that_exist():
    commands = typer.main.get_command(app).commands
    for job, *arguments in (
        manifest("spark-application.yaml")["spec"]["arguments"],
        shlex.split(manifest("ray-job.yaml")["spec"]["entrypoint"])[1:],
    ):
        given = commands[job].make_context(job, arguments).params
        assert load_config(settings=given["sets"]).lock.wait == 600


def test_what_the_images_copy_builds_the_package(tmp_path):
    for side in ("spark", "ray"):
        for line in (INFRA / f"Dockerfile.{side}").read_text().splitlines():
            if line.startswith("COPY") and "--from" not in line:
                *sources, target = line.split()[1:]
                (into := tmp_path / side / target.strip("/")).mkdir(parents=True, exist_ok=True)
                for source in (path for name in sources for path in list(ROOT.glob(name)) or [ROOT / name]):
                    shutil.copytree(source, into, dirs_exist_ok=True) if source.is_dir() else shutil.copy(source, into)
        subprocess.run(
            [sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=tmp_path / side / "src", check=True
        )
    script = manifest("spark-application.yaml")["spec"]["mainApplicationFile"].removeprefix("local:///")
    assert (tmp_path / "spark" / script).is_file()


def strict(schema):
    """Kubernetes drops an unknown field in silence."""
    if not isinstance(schema, dict):
        return schema
    closed = {"additionalProperties": False} if "properties" in schema and schema.get("type") == "object" else {}
    return closed | {key: strict(value) for key, value in schema.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "module", "file"),
    [
        ("ray-job.yaml", "ray-project/kuberay/ray-operator@v1.8.0", "ray.io_rayjobs"),
        ("spark-application.yaml", "kubeflow/spark-operator/v2@v2.6.1", "sparkoperator.k8s.io_sparkapplications"),
    ],
)
def test_a_manifest_fits_its_operators_schema(tmp_path, name, module, file):
    fetch = [program("GO", "go"), "mod", "download", "-json", f"github.com/{module}"]
    source = Path(json.loads(subprocess.check_output(fetch, cwd=tmp_path))["Dir"])
    definition, ours = yaml.safe_load((source / f"config/crd/bases/{file}.yaml").read_text())["spec"], manifest(name)
    (version,) = (
        each for each in definition["versions"] if f"{definition['group']}/{each['name']}" == ours["apiVersion"]
    )
    validator = jsonschema.Draft4Validator(strict(version["schema"]["openAPIV3Schema"]))
    assert ([error.message for error in validator.iter_errors(ours)], ours["kind"]) == ([], definition["names"]["kind"])
    assert not validator.is_valid(ours | {"spec": ours["spec"] | {"misspelt": 1}})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "store"),
    [
        ("tests.infra.lease_check", "s3"),
        ("tests.infra.lease_check", "abfss"),
        ("tests.infra.azure_check", "abfss"),
        ("infra.local_cluster", "s3"),
    ],
)
def test_on_real_servers(tmp_path, module, store):
    program(*(("WEED", "weed") if store == "s3" else ("AZURITE", "azurite-blob")))
    delta_jars(find_java(), SparkSettings(), store == "s3", store == "abfss")
    command = [INFRA / "offline", sys.executable, "-m", module, tmp_path / "cluster"]
    command += [store] if module.endswith("lease_check") else []
    assert subprocess.run(command, cwd=ROOT, timeout=3000).returncode == 0


@pytest.mark.slow
def test_airflow_runs_both_dags_and_a_refusal_fails_the_night_at_once(tmp_path):
    airflow, config = program("AIRFLOW", "airflow"), tmp_path / "config.yaml"
    settings = {"model": {"backbone": "mf", "width": 8}, "train": {"epochs": 2}, "gate": {"least_accuracy": 0.99}}
    config.write_text(json.dumps(settings))
    environment = os.environ | {
        "AIRFLOW_HOME": str(tmp_path / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(INFRA / "airflow"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "TAILWISE_BIN": TAILWISE,
        "TAILWISE_LAKE": str(tmp_path / "the $lake"),
        "TAILWISE_LOG": shop.write(tmp_path / "log.csv", shop.rows(0) + shop.rows(1)),
        "TAILWISE_CONFIG": str(config),
    }

    def call(*arguments):
        return subprocess.run([INFRA / "offline", airflow, *arguments], env=environment, timeout=280).returncode

    lake = LakeStore.at(tmp_path / "the $lake")
    assert call("db", "migrate") == 0
    assert call("dags", "test", "tailwise_nightly") == 1
    config.write_text(json.dumps(settings | {"gate": {}}))
    assert call("dags", "test", "tailwise_nightly") == 0
    assert [row["status"] for row in releases(lake)] == ["refused", "current"]
    assert call("dags", "test", "tailwise_propensities", "--conf", '{"as_of": "2023-11-16", "window_days": 1}') == 0
    assert [step.result["events"] for step in lake.steps("popularity").values() if "as_of" in step.result] == [300]
