"""Every setting, declared once with its default and its meaning."""

import ipaddress
import tomllib
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, ValidationError, model_validator
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from wattline.errors import WattlineError


def known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone; use a name such as 'Europe/Zurich'") from None
    return name


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is not an encoding; use a name such as 'cp1252'") from None
    return name


Zone = Annotated[str, AfterValidator(known_zone)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Count = Annotated[int, Field(gt=0)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Column(Section):
    """Where a signal is in a file, and how it is written there."""

    column: str
    unit: str | None = None
    """The file's unit, when it is not the one in the signal's name."""
    sign: Literal[1, -1] = 1
    """-1 where the file counts discharge as negative."""
    missing: tuple[float, ...] = ()
    """Values that stand for 'no reading'."""
    true_values: tuple[str, ...] = ("1", "true", "yes", "on", "charging")
    """For `charging`: the cells that mean that the bus is on charge."""

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, value: Any) -> Any:
        return {"column": value} if isinstance(value, str) else value


class Layout(Section):
    """How a recording is written. Columns that bear a signal's own name need no entry."""

    time: str = "time"
    vehicle_id: str = "vehicle_id"
    vehicle_from_name: str | None = None
    """For files with no vehicle column: a regular expression that finds the id in the file's name."""
    signals: dict[str, Column] = {}
    timezone: Zone | None = None
    """The zone of times that carry no offset. Defaults to the fleet's."""
    time_format: str | None = None
    """A strptime format, for dates that could be read in two ways."""
    relative_time: bool = False
    """Time counts seconds from the start of the file."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, for numbers that could be read in two ways."""
    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8-sig"


class Vehicle(Section):
    type: str = "default"
    capacity_kwh: Positive | None = None
    """Usable, when new. It holds until the battery's own has been learnt."""
    max_charge_kw: Positive | None = None
    depot: str | None = None


_ANY_VEHICLE = Vehicle()


class Fleet(Section):
    timezone: Zone | None = None
    """For periods of the day, rest days and weather. Defaults to the bundle's, or else UTC."""
    holidays: tuple[date, ...] = ()
    """Rest days besides Saturday and Sunday."""
    weather: Path | None = None
    """A table of daily weather."""
    vehicles: dict[str, Vehicle] = {}
    models: dict[str, Path] = {}
    """A bundle for each vehicle type. Other types use the one given by --model."""
    max_vehicles: Count = 50_000
    """For one replay, or one partition of the stream."""

    def vehicle(self, name: str) -> Vehicle:
        return self.vehicles.get(name, _ANY_VEHICLE)


class Place(Section):
    latitude: Annotated[float, Field(ge=-90, le=90)]
    longitude: Annotated[float, Field(ge=-180, le=180)]


class Charging(Section):
    roster: Path | None = None
    gtfs: Path | None = None
    assignments: Path | None = None
    """Which bus runs which of the GTFS feed's blocks."""
    depots: dict[str, Place] = {}
    depot_run_km: Annotated[float, Field(ge=0, le=200)] = 5
    """Each way, for GTFS blocks where no depot has a position."""
    stop_chargers_kw: dict[str, Positive] = {}
    """By GTFS stop, for the layovers between trips."""
    reserve_pct: Annotated[float, Field(ge=0, lt=100)] = 10
    max_soc_pct: Annotated[float, Field(gt=0, le=100)] = 100
    max_charge_kw: Positive = 100
    """For a vehicle that has no limit of its own."""
    efficiency: Annotated[float, Field(ge=0.5, le=1)] = 0.93
    """From the grid into the battery."""
    stale_after_s: Positive = 600
    dead_band_pct: Annotated[float, Field(ge=0, le=20)] = 1
    """A smaller change in SOC is no reason for a new request."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.roster and self.gtfs:
            raise ValueError("give a roster or a GTFS feed, not both")
        if self.assignments and not self.gtfs:
            raise ValueError("assignments need the GTFS feed that has their blocks")
        if self.reserve_pct >= self.max_soc_pct:
            raise ValueError("reserve_pct must be below max_soc_pct")
        return self


class Vdv463(Section):
    url: str | None = None
    presystem_id: str = "urn:wattline"
    username: str | None = None
    password: SecretStr | None = None
    ca_file: Path | None = None
    every_s: Positive = 10
    """The least time between two lists."""

    @model_validator(mode="after")
    def _whole_login(self) -> Self:
        _check_login(self.username, self.password)
        return self


def _check_login(username: str | None, password: SecretStr | None) -> None:
    if (username is None) != (password is None):
        raise ValueError("give both username and password, or neither")


class Alignment(Section):
    disorder_s: Annotated[float, Field(ge=0, le=3600)] = 5
    """Records this far out of order are put back in order."""
    max_step_s: Positive = 35
    """A longer step between records is a gap, however slow the feed."""
    horizon_s: Annotated[float, Field(ge=3600, allow_inf_nan=False)] = 86_400
    """Records this far behind a bus's newest still fill gaps; older ones are rejected."""


class Trips(Section):
    standstill_s: Positive = 300
    """A standstill this long ends a trip."""
    gap_s: Positive = 600
    """A longer gap in the data ends a trip or a stop."""
    report_every_s: Positive = 60
    """Running totals are published after this much data."""
    silence_s: Positive = 60
    """A bus that sends nothing for this long, by the wall clock, has its trip closed."""


class Topics(Section):
    """Names that replace `<prefix>.<role>`."""

    telemetry: str | None = None
    power: str | None = None
    trips: str | None = None
    stops: str | None = None
    drift: str | None = None
    charging: str | None = None
    rejected: str | None = None
    summaries: str | None = None
    state: str | None = None
    fleet_state: str | None = None


class Kafka(Section):
    broker: str = "127.0.0.1:9092"
    """HOST:PORT, or several joined by commas."""
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")] = "wattline"
    """Starts each topic's name, and is the workers' consumer group."""
    topics: Topics = Topics()
    partitions: Count = 4
    """For topics that do not exist yet."""
    replication: Count | None = None
    """For topics that do not exist yet. Defaults to three, or as many brokers as there are."""
    tls: bool | None = None
    """Defaults to on where there is a certificate file or a login."""
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    username: str | None = None
    password: SecretStr | None = None
    sasl_mechanism: Literal["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"] = "SCRAM-SHA-512"

    @model_validator(mode="after")
    def _whole_login(self) -> Self:
        _check_login(self.username, self.password)
        return self

    def topic(self, role: str) -> str:
        return getattr(self.topics, role) or f"{self.prefix}.{role}"


class Worker(Section):
    http_host: str = "127.0.0.1"
    http_port: Annotated[int, Field(ge=0, le=65535)] | None = None
    """For /metrics and /health. Defaults to 9464, or any free port when that is taken."""
    commit_every_s: Annotated[float, Field(ge=0.001, le=2)] = 0.08
    """How long live records gather before their results are published."""
    checkpoint_every_s: Positive = 20
    tick_every_s: Positive = 5
    session_timeout_s: Positive = 6
    """How long a dead worker keeps its partitions. Brokers accept no less than 6 by default."""
    evict_after_s: Positive = 7 * 86_400
    """A bus that is silent for this long is forgotten."""
    max_message_bytes: Count = 65_536


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="WATTLINE_", env_nested_delimiter="__", frozen=True)

    layout: Layout = Layout()
    fleet: Fleet = Fleet()
    alignment: Alignment = Alignment()
    trips: Trips = Trips()
    charging: Charging = Charging()
    vdv463: Vdv463 = Vdv463()
    kafka: Kafka = Kafka()
    worker: Worker = Worker()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # The file arrives as keyword arguments, and the environment overrides it.
        return env_settings, init_settings

    @model_validator(mode="after")
    def _eviction_outlasts_horizon(self) -> Self:
        if self.worker.evict_after_s < self.alignment.horizon_s:
            raise ValueError("worker.evict_after_s must be at least alignment.horizon_s")
        return self

    def with_broker(self, broker: str | None) -> Self:
        if broker is None:
            return self
        return self.model_copy(update={"kafka": self.kafka.model_copy(update={"broker": broker})})

    def with_duties(self, roster: Path | None, gtfs: Path | None, assignments: Path | None) -> Self:
        """A roster or a feed that is given here replaces whichever the settings had."""
        given = {"roster": roster, "gtfs": gtfs, "assignments": None} if roster or gtfs else {}
        given |= {"assignments": assignments} if assignments else {}
        try:
            return self.model_copy(update={"charging": Charging.model_validate(dict(self.charging) | given)})
        except ValidationError as error:
            raise WattlineError(f"For the duties, {_reason(error)}.") from None


def _reason(error: ValidationError) -> str:
    # Pydantic's own text repeats the input, which may be a password.
    problem = error.errors()[0]
    return "no such setting" if problem["type"] == "extra_forbidden" else problem["msg"].removeprefix("Value error, ")


def load_settings(path: Path | None = None) -> Settings:
    """The defaults, overridden by a TOML file, overridden by `WATTLINE_*` variables."""
    place = f"{path} or a WATTLINE_* variable" if path else "a WATTLINE_* variable"
    try:
        settings = Settings(**(tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}))
    except OSError as error:
        raise WattlineError(f"{path}: cannot read the config file ({error.strerror}).") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise WattlineError(f"{path}: not valid TOML: {error}.") from None
    except SettingsError as error:
        raise WattlineError(f"In a WATTLINE_* variable: {error}.") from None
    except ValidationError as error:
        name = ".".join(map(str, error.errors()[0]["loc"])) or "settings"
        raise WattlineError(f"In {place}: {name}: {_reason(error)}.") from None
    return _paths_beside(settings, path.parent) if path else settings


def _paths_beside(settings: Settings, folder: Path) -> Settings:
    """A path in a config file is relative to that file, wherever the command is run from."""

    def anchored(value: Any) -> Any:
        if isinstance(value, Path):
            return folder / value
        if isinstance(value, dict):
            return {key: anchored(item) for key, item in value.items()}
        if isinstance(value, Settings | Fleet | Charging | Vdv463 | Kafka):
            return value.model_copy(update=anchored(dict(value)))
        return value

    return anchored(settings)
