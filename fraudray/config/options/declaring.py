"""How an option is declared: as a dataclass field whose type is annotated with its `Help`."""

from dataclasses import MISSING, dataclass, fields
from inspect import Parameter
from typing import get_args


@dataclass(frozen=True)
class Help:
    """An option's description, for `--help` and for the verb's docstring."""

    text: str
    metavar: str | None = None
    flags: tuple[str, ...] = ()  # where they are not `--` and the option's name


def declared(options: type) -> list[tuple[Parameter, Help]]:
    """A class's options as function parameters: the required ones first, then its own, then those it inherits."""
    names = [name for base in options.__mro__ for name in vars(base).get("__annotations__", ())]
    declarations = []
    for field in sorted(fields(options), key=lambda f: (f.kw_only, f.default is not MISSING, names.index(f.name))):
        annotation, described = get_args(field.type)
        kind = Parameter.KEYWORD_ONLY if field.kw_only else Parameter.POSITIONAL_OR_KEYWORD
        default = Parameter.empty if field.default is MISSING else field.default
        declarations.append((Parameter(field.name, kind, default=default, annotation=annotation), described))
    return declarations
