"""What an operator fills in on the launchpad of each job that acts on a lake."""

import dataclasses
from typing import Any, Literal

import dagster as dg
from pydantic import Field, create_model

from meterlake.config.mapping import Mapping

_DELIVERY = "The delivery's id, or its file's name. The check row_count lists those that were rejected."
_AUTHOR = "Who does this. By default the account that Dagster runs under."


def _reading_option(option: "dataclasses.Field[Any]") -> tuple[Any, Any]:
    """An option of `meterlake run`, as a setting that may be left out."""
    kind = list[str] if isinstance(option.default, tuple) else int if isinstance(option.default, int) else str
    return kind | None, Field(None, description=option.metadata["about"])


_OPTIONS: dict[str, Any] = {
    option.name: _reading_option(option) for option in dataclasses.fields(Mapping) if "read" in option.metadata
}
ReadingOptions: Any = create_model("ReadingOptions", __base__=dg.Config, **_OPTIONS)


class WithOptions(dg.Config):
    options: ReadingOptions | None = Field(
        None, description="How to read a foreign layout: the options of `meterlake run`. COL is a column's header."
    )

    def given_options(self) -> dict[str, Any]:
        return self.options.model_dump(exclude_none=True) if self.options else {}


class Load(WithOptions):
    name: str = Field(description="The file's name. That of an E-file states its province, day and number of rows.")
    text: str = Field(description="The file's lines, pasted below `text: |` and indented alike.")


class Accept(dg.Config):
    delivery: str = Field(description=_DELIVERY)


class Replay(WithOptions):
    delivery: str = Field(description=_DELIVERY)


class Withdraw(dg.Config):
    delivery: str = Field(description=_DELIVERY)
    reason: str = Field("", description="Why. It is kept with the delivery.")


class Correction(dg.Config):
    reason: str = Field(description="Why. It is kept with the repair.")
    author: str = Field("", description=_AUTHOR)
    preview: bool = Field(True, description="Only list the daily totals that would move. Set it to false to go ahead.")


class Repair(Correction):
    kind: Literal["reading", "usage", "set_aside", "swap", "estimate", "confirm"] = Field(
        description="reading sets the reading at `time`; usage sets a period's usage; set_aside leaves readings out; "
        "swap records a new meter; estimate fills missing intervals or power from similar days; "
        "confirm says that unusual figures stand."
    )
    point: str | None = Field(None, description="building/meter/funcid. Only an estimate for all points needs none.")
    time: str = Field(
        description='The instant or the start, in quotes, such as "2024-03-04 15:00". A date is all of it.'
    )
    until: str | None = Field(None, description="The end of the period, which is not included.")
    value: float | None = Field(None, description="The reading, the usage, or the old meter's final reading.")
    new_initial: float | None = Field(None, description="For a swap, the new meter's first reading.")
    override: bool = Field(False, description="Win over a sound measurement too.")


class Revoke(Correction):
    repairs: list[str] = Field(description="The ids of the repairs to take back, as their runs' logs give them.")


class Close(dg.Config):
    period: str = Field(description="The month in which the billing period starts, such as 2024-03.")
    preview: bool = Field(
        True,
        description="Only list each tenant's amount and what is missing. Set it to false to close, which is final.",
    )
    accept_incomplete: bool = Field(
        False, description="Close although items are incomplete or in doubt. Their statements say what was missing."
    )
    confirm: dict[str, str] = Field(
        {}, description="For each building/tenant/item that is in doubt, why it may be issued as it is."
    )
    author: str = Field("", description=_AUTHOR)


class Maintain(dg.Config):
    """Upkeep has its settings in meterlake.toml."""
