"""The spec: its keys, and the rules between them."""

from typing import Self

from pydantic import model_validator

from fraudray.config.options.declaring import Help
from fraudray.config.specs.keys import SpecKeys
from fraudray.config.specs.rules import check_rules


class Spec(SpecKeys):
    """What the columns of a table of transactions mean, and how their values are written.

    It has the keys of a YAML spec, and can be passed as `spec` wherever such a file can. It must name at least one
    feature, and training needs `label` too. Column names match whatever their letter case, spaces, `_` and `-`.

    Attributes
    ----------
    {keys}

    Raises
    ------
    pydantic.ValidationError
        A key is unknown or has an invalid value, no feature is named, or the label, card or id is also a feature.

    Examples
    --------
    >>> spec = fraudray.Spec(id="txn_id", time="created_at", card="pan", amount="amount", label="is_fraud")
    >>> spec.input_columns
    ['txn_id', 'created_at', 'pan', 'amount']
    >>> fraudray.train("transactions.csv", spec=spec, out="model")
    """

    @model_validator(mode="after")
    def _check_keys_together(self) -> Self:
        check_rules(self)
        return self


def described_keys() -> dict[str, str]:
    """Each key's description. A key that was declared without a `Help` is left out."""
    return {key: mark.text for key, field in Spec.model_fields.items() for mark in field.metadata if type(mark) is Help}


Spec.__doc__ = str(Spec.__doc__).replace(
    "{keys}", "\n    ".join(f"{key}\n        {text}" for key, text in described_keys().items())
)
