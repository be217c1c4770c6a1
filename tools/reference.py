"""Writes the reference pages of the commands and the spec keys from their declarations.

python -m tools.reference
"""

import re
import textwrap
from collections import Counter
from typing import Any

import typer.main

from fraudray.api.cli import app
from fraudray.config.specs.spec import Spec, described_keys
from tools.markdown import REPOSITORY, table

_SHARED_FROM = 6  # an option that this many commands have is described once
_OPTION_COLUMNS = ("Option", "Default", "Meaning")
_NOTICE = "<!-- Written by `make reference`. Edit the declarations in {source}, not this page. -->"
_COMMANDS = """# Commands

`fraudray COMMAND --help` shows the same text, and `fraudray --version` the version. Each command is also a
[Python function](python.md). You may repeat an option that is marked `...`.
[Fix a night that stopped](../how-to/fix-a-night.md) lists the exit statuses."""
_SPEC_KEYS = """# Spec keys

A spec is a YAML file that says what a table's columns mean. [`init` proposes one](../how-to/your-table.md), `train`
takes it as `--spec`, and the model stores it. In Python it can also be a `fraudray.Spec`. Without `--spec`, `train`
uses the built-in spec whose columns match the data: `sparkov`, `european`, `handbook` or `transactions50k`.

- A spec needs only a label and one feature. Columns that it does not name are never used. Each key may appear once.
- The label, the card, the id and each entity must be different columns. None of them can also be a feature, except
  that an entity may be the merchant.
- `id`, `card` and an entity may each be a list of columns, such as `id: [day, sequence]`. Their values are joined with
  `|` into one column, here `day+sequence`, which is empty if any part is. The output has the id's parts too.
- A duration is a number and a unit: `s`, `m`, `h`, `d` or `w`.

[Values](input.md), [Labels](labels.md), [Features](features.md) and [Duplicates](corrections.md) have the rules behind
the keys."""


def pages() -> dict[str, str]:
    """Each generated page's text, by its path in the repository."""
    return {"docs/reference/commands.md": _commands_page(), "docs/reference/spec-keys.md": _spec_keys_page()}


def _commands_page() -> str:
    program: Any = typer.main.get_command(app)
    summaries = [(f"[`{name}`](#{name})", command.help) for name, command in program.commands.items()]
    parts = [_NOTICE.format(source="fraudray/config/options/"), _COMMANDS, table(("Command", "Purpose"), summaries)]
    options = {name: list(map(_option_row, command.params)) for name, command in program.commands.items()}
    uses = Counter(row for rows in options.values() for row in rows if row[1] != "required")
    shared = [row for row, count in uses.items() if count >= _SHARED_FROM]
    for name, command in program.commands.items():
        examples = "\n".join(command.epilog.split("\n\n")[1:])
        parts += [f"## {name}", command.help, f"```sh\n{examples}\n```"]
        if own := [row for row in options[name] if row not in shared]:
            parts.append(table(_OPTION_COLUMNS, own))
        if flags := [re.findall(r"--[\w-]+", row[0])[0] for row in options[name] if row in shared]:
            sentence = f"It also takes the [shared options](#shared-options) `{'`, `'.join(flags)}`."
            parts.append(textwrap.fill(sentence, 120, break_on_hyphens=False))
    return "\n\n".join([*parts, "## Shared options", table(_OPTION_COLUMNS, shared)]) + "\n"


def _option_row(option: Any) -> tuple[str, str, str]:
    if not option.help:
        raise ValueError(f"The option '{option.name}' has no description.")
    default = "required" if option.required else _shown(option.default)
    if option.param_type_name == "argument":
        return f"`{option.metavar}`", default, option.help
    if option.is_flag:
        return ", ".join(f"`{flag}`" for flag in option.opts + option.secondary_opts), default, option.help
    # A bar would end the table's cell, and the site does not unescape one in code.
    usage = f"`{option.opts[0]} {option.metavar or 'NUMBER'}`".replace("|", "` or `")
    return usage + " ..." * option.multiple, default, option.help


def _spec_keys_page() -> str:
    descriptions = described_keys()
    if undescribed := [key for key in Spec.model_fields if not descriptions.get(key)]:
        raise ValueError(f"The spec key '{undescribed[0]}' has no description. Annotate it with a Help.")
    rows = [(f"`{key}`", _shown(field.default), descriptions[key]) for key, field in Spec.model_fields.items()]
    notice = _NOTICE.format(source="fraudray/config/specs/keys.py")
    return "\n\n".join([notice, _SPEC_KEYS, table(("Key", "Default", "Meaning"), rows)]) + "\n"


def _shown(default: object) -> str:
    """A default as a user would write it. Blank for one that means "not given"."""
    if isinstance(default, bool):
        return "on" if default else ""
    if default in (None, (), {}):
        return ""
    return f"`[{', '.join(default)}]`" if isinstance(default, tuple) else f"`{default}`"


if __name__ == "__main__":
    for path, text in pages().items():
        (REPOSITORY / path).write_text(text, encoding="utf-8")
