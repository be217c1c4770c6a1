"""jobs/nightly.py for a scheduler that gives no date and retries without a pause, as KubeRay's RayCronJob does.

python jobs/scheduled.py --at 03:00 dumps/date={day} --history dumps --model MODEL --out scores/date={day}
"""

import time
from datetime import UTC, datetime, timedelta
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

import typer

from fraudray import FraudrayError, NotDeliveredError
from fraudray.api import cli

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


def last_due(now: datetime, at: datetime, zone: ZoneInfo) -> datetime:
    """The latest time at which the clocks of `zone` showed the time of day of `at`."""
    local = now.astimezone(zone)
    due = local.replace(hour=at.hour, minute=at.minute, second=0, microsecond=0, fold=0)
    return due if due <= local else due - timedelta(days=1)


def score(arguments: list[str]) -> int:
    try:
        cli.main(["score", "--expect-rows", *arguments])
    except SystemExit as ending:
        return int(ending.code or 0)
    return 0


@app.command(context_settings={"ignore_unknown_options": True})
def scheduled(
    arguments: Annotated[list[str], typer.Argument(help="Those of `fraudray score`, with {day} for the date.")],
    at: Annotated[datetime, typer.Option(formats=["%H:%M"], metavar="HH:MM", help="The schedule's time of day.")],
    zone: Annotated[str, typer.Option(metavar="NAME", help="The schedule's time zone.")] = "UTC",
    wait_hours: Annotated[float, typer.Option(min=0, help="How long after --at a late dump is waited for.")] = 3,
    pause_minutes: Annotated[float, typer.Option(min=0, help="The pause between looks for it.")] = 10,
) -> None:
    """{day} is the day before the latest --at, so it is the same for every try within a day of that time."""
    if zone not in available_timezones():
        raise FraudrayError(f"--zone {zone} is not a time zone. Give a name such as Europe/Paris.")
    due = last_due(datetime.now(UTC), at, ZoneInfo(zone))
    day, deadline = due.date() - timedelta(days=1), due.timestamp() + 3600 * wait_hours
    arguments = [argument.replace("{day}", str(day)) for argument in arguments]
    while (status := score(arguments)) == NotDeliveredError.exit_status and (left := deadline - time.time()) > 0:
        typer.echo(f"Waiting up to {left / 60:.0f} more minute(s) for the delivery of {day}.")
        time.sleep(min(60 * pause_minutes, left))
    raise typer.Exit(status)


if __name__ == "__main__":
    cli.run(app)
