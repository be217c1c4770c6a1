"""`init`: a commented spec for a table of the user's own."""

from dataclasses import dataclass

from fraudray.api.public import verb
from fraudray.config.options.starting import InitOptions
from fraudray.data.infer_spec.draft import quoted
from fraudray.data.infer_spec.proposal import propose, try_out
from fraudray.data.infer_spec.sample import inspect_unknown, repeated_names, sample_columns
from fraudray.data.reading.listing import as_list, list_files
from fraudray.data.storage.location import Location
from fraudray.errors import FraudrayError

_MOST_LABEL_FILES = 2000  # a feed's daily files are small, and every fraud in the sample should be found


@dataclass(frozen=True)
class InitResult:
    """A proposed spec: its YAML text, what to check in it, and the file that holds it, if any."""

    text: str
    warnings: list[str]
    out: str | None


@verb(InitOptions)
def init(options: InitOptions) -> InitResult:
    """Propose a spec from a sample of the data. A comment gives the reason for each line.

    The spec names columns, and shows no value but currency codes and the words of statuses. Each line that must be
    completed before training is marked `NEEDED`.

    Returns
    -------
    InitResult
        The spec's YAML text, and warnings.

    Raises
    ------
    FraudrayError
        The data or labels cannot be read, `label` is not one of their columns, or `out` exists already.

    Examples
    --------
    >>> print(fraudray.init("dumps").text)
    >>> fraudray.init("lake/payments", labels="lake/chargebacks", out="lake.yaml")
    """
    target = None if options.out is None else Location.parse(options.out)
    if target and target.exists():
        raise FraudrayError(f"{target} exists already. Name a new file.")
    sources = inspect_unknown(list_files(options.data).files, options.encoding)
    labels = inspect_unknown(list_files(options.labels).files, options.encoding) if as_list(options.labels) else []
    draft = propose(sample_columns(sources), sample_columns(labels, _MOST_LABEL_FILES) if labels else [], options.label)
    for problem in repeated_names(sources) + repeated_names(labels):
        draft.report(problem)
    if options.encoding:
        draft.set("encoding", quoted(options.encoding))
    try_out(draft, next(source for source in sources if any(source.group_rows)))
    text, warnings = draft.text, draft.warnings
    if target:
        try:
            target.write_bytes(text.encode())
        except OSError as error:
            raise FraudrayError(f"Cannot write {target}: {error}. Name another place with --out.") from None
    return InitResult(text, warnings, str(target) if target else None)
