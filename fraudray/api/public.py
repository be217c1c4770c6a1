"""The decorator that makes a verb's options its public parameters."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar, cast

from fraudray.api.given import tables_as_files, temporary_out
from fraudray.arguments import Tables
from fraudray.config.options.common import OutputOptions
from fraudray.config.options.declaring import declared
from fraudray.data.reading.tables.held_versions import holding_versions
from fraudray.data.storage.location import Location
from fraudray.data.storage.publishing import digest_of
from fraudray.results import Result
from fraudray.runtime.signals import exiting_on_sigterm

BESIDE_OUT, INSIDE_OUT = ".{}.tables.json", "{}/.tables.json"
_HOW_IT_RUNS = ("progress", "verbose", "address", "overwrite", "gpus")
_TABLES_TOO = " Or tables of pandas, Polars or Arrow, or Ray datasets."
_OUT_OPTIONAL = " By default a temporary one, which is deleted when Python exits."
Given = ParamSpec("Given")
Options = TypeVar("Options")
Returned = TypeVar("Returned")


def verb(
    options: Callable[Given, Options], versions_in: str | None = None
) -> Callable[[Callable[[Options], Returned]], Callable[Given, Returned]]:
    """Make a function of one options object take those options as arguments, and add them to its docstring.

    A verb that resumes gives `versions_in`: the file that records which version of each table an interrupted run read.
    It is a path from the parent of `out`, with `{}` for that folder's name.
    """
    assert isinstance(options, type)
    parameters = declared(options)
    signature = inspect.Signature([parameter for parameter, _ in parameters])
    with_tables = [parameter.name for parameter, _ in parameters if parameter.annotation == Tables]
    with_lists = [parameter.name for parameter, _ in parameters if parameter.default == ()]
    is_out_optional = issubclass(options, OutputOptions) and signature.parameters["out"].default is None

    def public(run: Callable[[Options], Returned]) -> Callable[Given, Returned]:
        @wraps(run)
        def call(*arguments: Given.args, **keywords: Given.kwargs) -> Returned:
            values = signature.bind_partial(*arguments, **keywords).arguments
            # None stands for an option that was left out, as on the command line.
            values = {name: value for name, value in values.items() if value is not None or name not in with_lists}
            if is_out_optional and values.get("out") is None:
                values["out"] = temporary_out()
            with exiting_on_sigterm(), tables_as_files(values, with_tables, "address" in signature.parameters) as held:
                given = cast(Callable[..., Options], options)(**values)
                out = Location.parse(values["out"]) if versions_in else None
                record = out.parent / versions_in.format(out.name) if out and versions_in else None
                command = digest_of([repr(value) for name, value in vars(given).items() if name not in _HOW_IT_RUNS])
                with holding_versions(record, command):
                    result = run(given)
            if isinstance(result, Result):
                uri = values.get("out")
                result._note(uri=uri if isinstance(uri, str) and "://" in uri else None)
                result._note(given=held if result._keeps_tables else None)
            return result

        remarks = dict.fromkeys(with_tables, _TABLES_TOO) | ({"out": _OUT_OPTIONAL} if is_out_optional else {})
        listed = "".join(
            f"{parameter.name}\n    {described.text}{remarks.get(parameter.name, '')}\n"
            for parameter, described in parameters
        )
        section = f"\nParameters\n----------\n{listed}\nReturns\n"
        call.__doc__ = inspect.cleandoc(run.__doc__ or "").replace("\nReturns\n", section, 1)
        vars(call)["__signature__"] = inspect.signature(run).replace(
            parameters=[parameter for parameter, _ in parameters]
        )
        return call

    return public
