"""Usage errors quote the arguments that were typed, and those may hold a URI's keys or a card number."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from typer import TyperException
from typer.core import TyperGroup

from fraudray.data.storage.redaction import shown_argument, without_secrets


@contextmanager
def _redacting(arguments: list[str]) -> Iterator[None]:
    try:
        yield
    except TyperException as error:
        for argument in [*arguments, *(word.partition("=")[0] for word in arguments)]:
            error.message = error.message.replace(argument, shown_argument(argument))
        error.message = without_secrets(error.message)
        raise


class RedactingGroup(TyperGroup):
    """A group of commands whose usage errors show no secret."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self._arguments = list(args)
        with _redacting(self._arguments):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with _redacting(self._arguments):
            return super().invoke(ctx)
