"""Options that take several values at once, as a shell's `*` gives them: `--labels A B`."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from typer.core import TyperCommand, TyperOption


def command_with_lists(flags: Sequence[str]) -> type[TyperCommand]:
    """A command that reads `FLAG A B` as `FLAG A FLAG B`, once it has an argument of its own."""

    class WithLists(TyperCommand):
        def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
            options = [option for option in self.params if isinstance(option, TyperOption)]
            with_value = {flag for option in options if not option.is_flag for flag in option.opts}
            words, rest, flag, has_argument = [], iter(args), "", False
            for word in rest:
                if word.startswith("-"):
                    flag = word.partition("=")[0]
                    words += [word, *islice(rest, 1 if word in with_value else 0)]
                elif has_argument and flag in flags:
                    words += [flag, word]
                else:
                    flag, has_argument = "", True
                    words.append(word)
            return super().parse_args(ctx, words)

    return WithLists
