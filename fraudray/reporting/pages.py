"""The templates. All that they are given is escaped, and a page may load nothing and run nothing."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_TEMPLATES = Environment(
    loader=PackageLoader("fraudray", "reporting"), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.filters |= {
    "whole": "{:,.0f}".format,
    "share": lambda value: "n/a" if value is None else f"{value:.4f}",
    "percent": lambda value: "n/a" if value is None else f"{value:.2%}",
    "rate": lambda value: "n/a" if value is None else f"{value:.3%}",
    "brief": lambda value: f"{value:.4g}" if isinstance(value, float) else value,
}


def render(page: str, **content: Any) -> str:
    """The HTML of the template `page`."""
    return _TEMPLATES.get_template(f"{page}.html").render(**content)
