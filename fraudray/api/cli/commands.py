"""Commands made from the verbs' declared options. A command parses arguments, calls its verb and shows the result."""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer

import fraudray
from fraudray.api.cli.terminal import progress_bar
from fraudray.api.cli.value_lists import command_with_lists
from fraudray.arguments import LookupPaths, Names, Paths, Settings, Tables
from fraudray.config.options.common import OutputOptions
from fraudray.config.options.declaring import Help, declared
from fraudray.runtime.preloading import READING, SCORING
from fraudray.runtime.session import starting_early

_NUMBERS_AND_FLAGS = (bool, int, float, int | None, float | None)
_PATHS = (Paths, Tables)  # these also take the words after their value: `--labels A B`
_PAIRS = (Settings, LookupPaths)
_REPEATABLE = (*_PATHS, Names, *_PAIRS)
# The verbs that need Ray for any new work.
_PRELOADS = dict.fromkeys(("train", "tune", "compare", "reproduce", "retrain", "features"), READING)
_PRELOADS |= dict.fromkeys(("score", "backfill"), SCORING)


def examples_text(*commands: str) -> str:
    """The end of a command's help."""
    return "\n\n".join(["Examples:", *(f"fraudray {command}" for command in commands)])


def pairs(settings: Sequence[str] | None, flag: str = "--set", form: str | None = "KEY=VALUE") -> dict[str, str]:
    """The values of an option such as `--set` as a mapping."""
    if any("=" not in setting for setting in settings or ()):
        raise typer.BadParameter(f"write it as {form}", param_hint=flag)
    return dict(setting.split("=", 1) for setting in settings or ())


@dataclass(frozen=True)
class Command:
    """A verb on the command line."""

    name: str
    options: type
    show: Callable[[Any], None]
    summary: str
    examples: Sequence[str]
    has_json: bool = False  # whether `--json` prints the result's `to_dict()`
    show_in_full: Callable[[Any], None] | None = None  # for a verb with `in_full`, which text does only if asked

    def add_to(self, app: typer.Typer) -> None:
        """Register the command with Typer, which reads its options from a function's signature."""
        options = {parameter.name: _for_typer(parameter, described) for parameter, described in declared(self.options)}
        if issubclass(self.options, OutputOptions) and options["out"].default is None:  # only Python may leave it out
            options["out"] = options["out"].replace(default=Parameter.empty)
        shows_progress = options.pop("progress", None) is not None
        if self.show_in_full:
            options["in_full"] = options["in_full"].replace(default=False)
        if self.has_json:
            flag = Parameter("as_json", Parameter.KEYWORD_ONLY, default=False, annotation=bool)
            options[flag.name] = _for_typer(flag, Help("Print one JSON object.", flags=("--json",)))

        def call(**given: Any) -> None:
            as_json = given.pop("as_json", False)
            given |= {"in_full": True} if as_json and self.show_in_full else {}
            for option, described in declared(self.options):
                if option.annotation in _PAIRS:
                    given[option.name] = pairs(given[option.name], described.flags[0], described.metavar)
            given = {name: value for name, value in given.items() if value is not None}
            with progress_bar() as progress, self._starting_ray(given):
                verb = getattr(fraudray, self.name.replace("-", "_"))
                result = verb(**given | ({"progress": progress} if shows_progress else {}))
            if as_json:
                typer.echo(json.dumps(result.to_dict(), indent=1, allow_nan=False))
            elif self.show_in_full and given["in_full"]:
                self.show_in_full(result)
            else:
                self.show(result)

        required_first = sorted(
            options.values(), key=lambda option: (option.kind, option.default is not Parameter.empty)
        )
        vars(call)["__signature__"] = Signature(required_first)
        parser = command_with_lists(
            [_flags(*pair)[0] for pair in declared(self.options) if pair[0].annotation in _PATHS]
        )
        app.command(self.name, cls=parser, help=self.summary, epilog=examples_text(*self.examples))(call)

    def _starting_ray(self, given: dict[str, Any]) -> AbstractContextManager[None]:
        """Start Ray while the verb is imported, since each takes about a second."""
        if self.name not in _PRELOADS or (module := f"fraudray.api.{self.name}") in sys.modules:
            return nullcontext()
        self.options(**given)  # so that a value that is refused on sight does not wait for Ray
        preload = replace(_PRELOADS[self.name], driver=(module, *_PRELOADS[self.name].driver))
        return starting_early(preload, given.get("address"), given["verbose"])


def _flags(option: Parameter, described: Help) -> Sequence[str]:
    name = option.name.replace("_", "-")
    return described.flags or [f"--{name}/--no-{name}" if option.default is True else f"--{name}"]


def _for_typer(option: Parameter, described: Help) -> Parameter:
    """An option as Typer wants it. Anything but a number or a flag stays text, which the verb reads."""
    kind = option.annotation
    kind = kind if kind in _NUMBERS_AND_FLAGS else list[str] if kind in _REPEATABLE else str
    if option.kind is Parameter.KEYWORD_ONLY:
        parsing = typer.Option(*_flags(option, described), help=described.text, metavar=described.metavar)
    else:
        parsing = typer.Argument(help=described.text, metavar=described.metavar)
    return option.replace(annotation=Annotated[kind, parsing], default=None if option.default == () else option.default)
