"""The `[layout]` settings: how recordings and messages name and write their signals."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from wattline.config.section import Section, Zone


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding; use a name such as 'cp1252'") from None
    return name


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


class Column(Section):
    """Where a signal is in a file, and how it is written there."""

    column: str
    unit: str | None = None
    """The file's unit, when it is not the one in the signal's name."""
    sign: Literal[1, -1] = 1
    """-1 where the file counts discharge as negative."""
    scale: Annotated[float, Field(allow_inf_nan=False)] = 1
    offset: Annotated[float, Field(allow_inf_nan=False)] = 0
    """For raw counts: a cell times `scale`, plus `offset`, is in `unit`."""
    missing: tuple[float, ...] = ()
    """Values that stand for 'no reading'."""
    true_values: tuple[str, ...] = ("1", "true", "yes", "on", "charging", "停车充电")
    """For `charging`: the cells that mean that the bus is on charge."""
    channel: Annotated[tuple[Annotated[str, BeforeValidator(str)], ...], BeforeValidator(_listed)] = ()
    """For CAN: the channel or channels to read it from, as the log names them."""
    source: Annotated[tuple[Annotated[int, Field(ge=0, le=255)], ...], BeforeValidator(_listed)] = ()
    """For CAN: the J1939 source address or addresses to read it from."""
    others: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    """For CAN: the DBC's signals for the other packs, where it has a message for each."""
    combine: Literal["sum", "mean", "min", "max"] | None = None
    """How the readings of several channels, sources or `others` make one."""

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, value: Any) -> Any:
        return {"column": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _packs_are_combined(self) -> Self:
        lists = (len(self.channel) > 1) + (len(self.source) > 1) + bool(self.others)
        if lists > 1:
            raise ValueError("list the packs in only one of channel, source and others")
        if lists and not self.combine:
            raise ValueError('say how its senders make one value: combine = "sum", "mean", "min" or "max"')
        if self.combine and not lists:
            raise ValueError("combine needs the senders, as a list in channel, source or others")
        if self.combine == "sum" and self.offset:
            raise ValueError("an offset would be added to the sum only once; put it in the DBC")
        return self


class Layout(Section):
    """How a recording is written. Columns that bear a signal's own name need no entry."""

    time: str = "time"
    vehicle_id: str = "vehicle_id"
    date: str | None = None
    """The column of dates, where `time` holds only the time of day."""
    year: Annotated[int, Field(ge=1971, le=2199)] | None = None
    """For times written as the number MDDhhmmss. The limits are the years in which digit times are read."""
    position: str | None = None
    """A column that holds latitude and longitude together."""
    longitude_first: bool = False
    datum: Literal["wgs84", "gcj02"] = "wgs84"
    dbc: tuple[Path, ...] = ()
    """For CAN. The signals' columns are then the DBC's names."""
    vehicle_from_name: str | None = None
    """For files with no vehicle column: a regular expression that finds the id in the file's name."""
    vehicle_from_folder: bool = False
    """The id is the name of the file's folder, or what `vehicle_from_name` finds in that."""
    signal: str | None = None
    """For a row for each signal: the column that names it."""
    signal_from_name: str | None = None
    """For a file for each signal: a regular expression that finds the signal in the file's name."""
    value: str | None = None
    """For either: the column of values."""
    signals: dict[str, Column] = Field(default_factory=dict)
    timezone: Zone | None = None
    """The zone of times that carry no offset. Defaults to the fleet's."""
    time_format: str | None = None
    """A strptime format, for dates that could be read in two ways."""
    relative_time: bool = False
    """Time counts seconds from the start of the file."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for numbers that could be read in two ways."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8-sig"

    @property
    def has_file_per_signal(self) -> bool:
        """Whether a file need hold only some of the mapped signals."""
        return self.signal_from_name is not None or self.vehicle_from_folder
