"""Tailwise in Airflow 3. Tasks only call the command, so the two need no common environment.

Set TAILWISE_LAKE, TAILWISE_LOG and TAILWISE_CONFIG for Airflow's workers, and TAILWISE_BIN if `tailwise` is not on
their PATH. To train on a Ray cluster that they are not part of, set TAILWISE_RAY_BIN to infra/ray_submit.py.
Values reach the shell as variables, never as part of a command's text.
"""

from datetime import UTC, datetime, timedelta
from typing import Any

from airflow.exceptions import AirflowFailException
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG, Param, chain

_FINAL = {2: "the input or the config is bad", 3: "the gate refused the model"}


class Command(BashOperator):
    def execute(self, context: Any) -> Any:
        try:
            return super().execute(context)
        except Exception as error:
            for code, cause in _FINAL.items():
                if f"exit code {code}." in str(error):
                    raise AirflowFailException(f"{cause}, so a retry would not help") from error
            raise


def job(name: str, arguments: str = "", env: dict[str, str] | None = None) -> Command:
    common = '--lake="${TAILWISE_LAKE:?}" --config="${TAILWISE_CONFIG:?}" --set=lock.wait=21600'
    program = "${TAILWISE_BIN:-tailwise}"
    program = f"${{TAILWISE_RAY_BIN:-{program}}}" if name in ("run", "publish") else program
    line = f'TAILWISE_LOGS="${{TAILWISE_LOGS:--}}" exec "{program}" {name} {arguments} {common}'
    return Command(
        task_id=name, bash_command=line, env=env, append_env=True, retries=2, retry_delay=timedelta(minutes=5)
    )


with DAG("tailwise_nightly", schedule="0 2 * * *", start_date=datetime(2026, 1, 1, tzinfo=UTC), max_active_runs=1):
    chain(job("prepare", '"${TAILWISE_LOG:?}"'), job("run"), job("publish"), job("clean"))

with DAG(
    "tailwise_propensities",
    schedule=None,
    max_active_runs=1,
    params={
        "as_of": Param(None, type=["null", "string"], format="date", description="Default: yesterday."),
        "window_days": Param(None, type=["null", "integer"], minimum=1),
        "half_life_days": Param(None, type=["null", "number"], exclusiveMinimum=0),
    },
):
    job(
        "propensities",
        '--set="popularity.as_of=$DAY" --set="popularity.window_days=$WINDOW" --set="popularity.half_life_days=$HALF"',
        env={
            "DAY": "{{ params.as_of or (dag_run.run_after - macros.timedelta(days=1)) | ds }}",
            "WINDOW": "{{ params.window_days or 'null' }}",
            "HALF": "{{ params.half_life_days or 'null' }}",
        },
    )
