"""`simulate`: labelled transactions to try fraudray on."""

from dataclasses import dataclass
from functools import partial

import pyarrow.parquet as pq

from fraudray.api.public import verb
from fraudray.config.options.starting import SimulateOptions
from fraudray.data.reading.span import to_day
from fraudray.data.simulation import dumps
from fraudray.data.simulation.payments import lake
from fraudray.data.storage.location import Location
from fraudray.data.storage.publishing import claim
from fraudray.errors import FraudrayError
from fraudray.results import Result

MOST_CARD_DAYS = 20_000_000
_MOST_PAYMENTS_CARDS = 2_000_000  # this layout holds one day in memory, and the other all days


@dataclass(frozen=True, repr=False)
class SimulateResult(Result):
    """What `simulate` wrote: the folder, and its counts of daily files, rows and frauds."""

    out: str
    files: int
    rows: int
    frauds: int

    _in_repr = ("files", "rows", "frauds", "out")


@verb(SimulateOptions)
def simulate(options: SimulateOptions) -> SimulateResult:
    """Write labelled transactions for trials, one Parquet file a day.

    The `payments` layout is a folder with `payments/`, a late feed in `chargebacks/`, and their `spec.yaml`. As
    `data` or `history`, its result stands for the payments, and as `labels` for the feed. The `people` layout has the
    same rows, with a delivery zone that many people share and details of the browser, by which fraudsters return.

    Returns
    -------
    SimulateResult
        The folder, and how many files, rows and frauds it holds.

    Raises
    ------
    FraudrayError
        The size is past the limit, or `out` cannot be written.

    Examples
    --------
    >>> fraudray.simulate(out="dumps", cards=300, days=60).files
    60
    """
    cards, days, seed = options.cards, options.days, options.seed
    is_lake = options.layout in ("payments", "people")
    if not is_lake and options.layout != "sparkov":
        raise FraudrayError(f"--layout must be sparkov, payments or people, not '{options.layout}'.")
    is_too_big = cards > _MOST_PAYMENTS_CARDS if is_lake else cards * days > MOST_CARD_DAYS
    if min(cards, days) < 1 or seed < 0 or is_too_big:
        limit = f"up to {_MOST_PAYMENTS_CARDS:,} cards" if is_lake else f"a product up to {MOST_CARD_DAYS:,}"
        raise FraudrayError(f"--cards and --days must be positive with {limit}, and --seed not negative.")
    first_day, folder, count, frauds = to_day("--start", options.start), Location.parse(options.out), 0, 0
    with claim(folder, "simulated data", options.overwrite) as staging:
        staging.begin({"layout": options.layout, "cards": cards, "days": days, "start": str(first_day), "seed": seed})
        files = partial(lake.daily_files, with_people=options.layout == "people") if is_lake else dumps.daily_files
        for path, rows, file_frauds in files(cards, days, first_day, seed):
            with (staging.result / path).writing(durable=False) as stream:
                pq.write_table(rows, stream)
            if not path.startswith(lake.FEED):
                count, frauds = count + len(rows), frauds + file_frauds
        if is_lake:
            (staging.result / "spec.yaml").write_bytes(lake.SPEC.read_bytes())
        staging.publish()
    result = SimulateResult(str(folder), days, count, frauds)
    if is_lake:
        result._note(parts={"data": lake.PAYMENTS, "history": lake.PAYMENTS, "labels": lake.FEED})
    return result
