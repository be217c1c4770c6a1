"""Score yesterday's delivery at 03:00, from Airflow 3. Copy this into your DAGs, and set the three constants.

The worker needs `ray[default]`, a checkout, and RAY_API_SERVER_ADDRESS, RAY_AUTH_MODE and RAY_AUTH_TOKEN.
"""

from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG
from airflow.timetables.trigger import CronTriggerTimetable

CHECKOUT = "/opt/fraudray"
LAKE = "s3://cards"
ZONE = "UTC"  # of the dumps' dates


def delivery_day(run: Any) -> str:
    """The day before the run's own date, so every try has the same. A manual run may have no logical date."""
    return str((run.logical_date or run.run_after).astimezone(ZoneInfo(ZONE)).date() - timedelta(days=1))


with DAG(
    "fraud_scores",
    schedule=CronTriggerTimetable("0 3 * * *", timezone=ZONE),  # a plain string's dates depend on Airflow's settings
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    user_defined_macros={"delivery_day": delivery_day},
):
    BashOperator(
        task_id="score",
        cwd=CHECKOUT,
        env={"LAKE": LAKE, "DAY": "{{ delivery_day(dag_run) }}"},
        append_env=True,
        bash_command="""
            python cluster/submit.py python jobs/nightly.py "$LAKE/dumps/date=$DAY" \
              --history "$LAKE/dumps" --model "$LAKE/models/current" --out "$LAKE/scores/date=$DAY"
        """,
        retries=8,  # covers a late dump, and resumes after a crash
        retry_delay=timedelta(minutes=15),
        execution_timeout=timedelta(hours=2),
    )
