"""The sampling parameters that every model has."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, field_validator

from fraudray.errors import FraudrayError, suggestion

SYNTHESISERS = ("smote", "smote-enn", "ctgan")
SAMPLERS = ("outliers", "undersample", *SYNTHESISERS)  # in the order in which they run
_FEWEST_FRAUDS = {"smote": 2, "smote-enn": 2, "ctgan": 10}
# Editing compares every pair of rows.
MOST_ROWS_TO_EDIT = 600_000


class SamplingOptions(BaseModel):
    """Which samplers run, and their parameters."""

    sampler: str = "none"  # or several, as in outliers+ctgan
    r_maj: Annotated[float, Field(gt=0)] | Literal["all"] = 20.0  # legitimate rows for each real fraud
    r_syn: Annotated[float, Field(gt=0, le=10_000)] | Literal["balance"] = "balance"  # synthetic frauds for each
    outlier_share: float = Field(0.01, gt=0, le=0.5)
    ctgan_steps: int = Field(1000, ge=1)
    ctgan_batch_size: int = Field(250, ge=2)

    @field_validator("sampler")
    @classmethod
    def _in_running_order(cls, text: str) -> str:
        names = {name.strip().lower().replace("_", "-") for name in text.split("+")} - {"none"}
        for name in names - set(SAMPLERS):
            raise ValueError(f"there is no sampler '{name}'; {suggestion(name, SAMPLERS)}")
        if len(names & set(SYNTHESISERS)) > 1:
            raise ValueError(f"choose only one of {', '.join(SYNTHESISERS)}")
        return "+".join(name for name in SAMPLERS if name in names) or "none"

    @property
    def samplers(self) -> list[str]:
        return [name for name in self.sampler.split("+") if name != "none"]

    @property
    def synthesiser(self) -> str | None:
        """The sampler that makes synthetic frauds, if there is one."""
        return next((name for name in self.samplers if name in SYNTHESISERS), None)

    @property
    def sampling_extras(self) -> list[str]:
        """The optional dependencies that these samplers need."""
        if self.synthesiser == "ctgan":
            return ["sampling", "ctgan"]
        return ["sampling"] if set(self.samplers) - {"undersample"} else []

    def legitimate_wanted(self, frauds: float, at_hand: int) -> int:
        """How many of the legitimate rows `at_hand` to keep for this many frauds."""
        return at_hand if self.r_maj == "all" else min(max(round(self.r_maj * frauds), 1), at_hand)

    def synthetic_wanted(self, frauds: float, legitimate: int) -> int:
        """How many synthetic frauds to make."""
        if not self.synthesiser:
            return 0
        return max(round(legitimate - frauds if self.r_syn == "balance" else self.r_syn * frauds), 0)

    def refuse_too_few(self, frauds: int) -> None:
        """Refuse fewer real frauds than the synthesiser can learn from."""
        if frauds < (fewest := _FEWEST_FRAUDS.get(self.synthesiser or "", 0)):
            raise FraudrayError(
                f"{self.synthesiser} needs at least {fewest} frauds to learn from, and the training rows before the "
                f"held-out ones have {frauds}. Give more data, or --set sampler=none."
            )
