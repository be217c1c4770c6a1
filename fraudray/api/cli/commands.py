"""Commands made from the verbs' declared options. A command parses arguments, calls its verb and shows the result."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import Parameter, Signature
from typing import Annotated, Any

import typer

import fraudray
from fraudray.api.cli.terminal import progress_bar
from fraudray.api.cli.value_lists import command_with_lists
from fraudray.arguments import Names, Paths, Settings, Tables
from fraudray.config.options.common import OutputOptions
from fraudray.config.options.declaring import Help, declared

_NUMBERS_AND_FLAGS = (bool, int, float, int | None, float | None)
_REPEATABLE = (Paths, Tables, Names, Settings)


def examples_text(*commands: str) -> str:
    """The end of a command's help."""
    return "\n\n".join(["Examples:", *(f"fraudray {command}" for command in commands)])


def pairs(settings: Sequence[str] | None) -> dict[str, str]:
    """The values of `--set` as a mapping."""
    if any("=" not in setting for setting in settings or ()):
        raise typer.BadParameter("write it as KEY=VALUE", param_hint="--set")
    return dict(setting.split("=", 1) for setting in settings or ())


@dataclass(frozen=True)
class Command:
    """A verb on the command line."""

    name: str
    options: type
    show: Callable[[Any], None]
    summary: str
    examples: Sequence[str]
    takes_rest: Sequence[str] = ()  # the options that also take the words after their value: `--labels A B`
    has_json: bool = False  # whether `--json` prints the result's `to_dict()`

    def add_to(self, app: typer.Typer) -> None:
        """Register the command with Typer, which reads its options from a function's signature."""
        options = {parameter.name: _for_typer(parameter, described) for parameter, described in declared(self.options)}
        if issubclass(self.options, OutputOptions) and options["out"].default is None:  # only Python may leave it out
            options["out"] = options["out"].replace(default=Parameter.empty)
        shows_progress = options.pop("progress", None) is not None
        if self.has_json:
            flag = Parameter("as_json", Parameter.KEYWORD_ONLY, default=False, annotation=bool)
            options[flag.name] = _for_typer(flag, Help("Print one JSON object.", flags=("--json",)))

        def call(**given: Any) -> None:
            as_json = given.pop("as_json", False)
            given = {name: pairs(value) if name == "settings" else value for name, value in given.items()}
            given = {name: value for name, value in given.items() if value is not None}
            verb = getattr(fraudray, self.name.replace("-", "_"))
            with progress_bar() as progress:
                result = verb(**given | ({"progress": progress} if shows_progress else {}))
            if as_json:
                typer.echo(json.dumps(result.to_dict(), indent=1, allow_nan=False))
            else:
                self.show(result)

        required_first = sorted(options.values(), key=lambda one: (one.kind, one.default is not Parameter.empty))
        vars(call)["__signature__"] = Signature(required_first)
        parser = command_with_lists(self.takes_rest)
        app.command(self.name, cls=parser, help=self.summary, epilog=examples_text(*self.examples))(call)


def _for_typer(option: Parameter, described: Help) -> Parameter:
    """An option as Typer wants it. Anything but a number or a flag stays text, which the verb reads."""
    kind = option.annotation
    kind = kind if kind in _NUMBERS_AND_FLAGS else list[str] if kind in _REPEATABLE else str
    name = option.name.replace("_", "-")
    flags = described.flags or [f"--{name}/--no-{name}" if option.default is True else f"--{name}"]
    if option.kind is Parameter.KEYWORD_ONLY:
        parsing = typer.Option(*flags, help=described.text, metavar=described.metavar)
    else:
        parsing = typer.Argument(help=described.text, metavar=described.metavar)
    return option.replace(annotation=Annotated[kind, parsing], default=None if option.default == () else option.default)
