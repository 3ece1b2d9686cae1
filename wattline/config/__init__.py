"""Every setting, declared once with its default and its meaning."""

import ipaddress
import ssl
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
    scale: Annotated[float, Field(allow_inf_nan=False)] = 1
    offset: Annotated[float, Field(allow_inf_nan=False)] = 0
    """For raw counts: a cell times `scale`, plus `offset`, is in `unit`."""
    missing: tuple[float, ...] = ()
    """Values that stand for 'no reading'."""
    true_values: tuple[str, ...] = ("1", "true", "yes", "on", "charging", "停车充电")
    """For `charging`: the cells that mean that the bus is on charge."""

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, value: Any) -> Any:
        return {"column": value} if isinstance(value, str) else value


class Layout(Section):
    """How a recording is written. Columns that bear a signal's own name need no entry."""

    time: str = "time"
    vehicle_id: str = "vehicle_id"
    date: str | None = None
    """The column of dates, where `time` holds only the time of day."""
    year: Annotated[int, Field(ge=1971, le=2199)] | None = None
    """For times written as the number MDDhhmmss."""
    position: str | None = None
    """A column that holds latitude and longitude together."""
    longitude_first: bool = False
    datum: Literal["wgs84", "gcj02"] = "wgs84"
    dbc: tuple[Path, ...] = ()
    """For CAN. The signals' columns are then the DBC's names."""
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


TYPICAL_CAPACITY_KWH = 300.0
"""For a bus whose own is neither configured nor learnt: a 12 m bus that charges overnight."""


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

    @model_validator(mode="after")
    def _models_are_used(self) -> Self:
        for kind in self.models.keys() - {vehicle.type for vehicle in self.vehicles.values()}:
            raise ValueError(f"fleet.models has a bundle for {kind!r}, and no bus in fleet.vehicles has that type")
        return self

    @property
    def zone(self) -> str:
        """Where there is no bundle to ask."""
        return self.timezone or "UTC"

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
    trip_model: Path | None = None
    """A saved learner, to forecast the energy of drives."""
    session_model: Path | None = None
    """A saved learner, to say what each bus will take when it next plugs in."""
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

    def charge_kw(self, vehicle: Vehicle) -> float:
        return vehicle.max_charge_kw or self.max_charge_kw

    def chargeable_kwh(self, vehicle: Vehicle, seconds: float) -> float:
        """Into the battery, flat out at the depot."""
        return self.charge_kw(vehicle) * self.efficiency * max(seconds, 0) / 3600


class Login(Section):
    username: str | None = None
    password: SecretStr | None = None
    ca_file: Path | None = None

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if (self.username is None) != (self.password is None):
            raise ValueError("give both username and password, or neither")
        return self


class Link(Login):
    tls: bool | None = None
    """Defaults to on where there is a certificate file or a login."""
    cert_file: Path | None = None
    key_file: Path | None = None

    def tls_context(self, *, has_exposed_login: bool) -> ssl.SSLContext | None:
        if not (self.ca_file or self.cert_file or has_exposed_login if self.tls is None else self.tls):
            return None
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file)
        except OSError as error:
            section = type(self).__name__.lower()
            raise WattlineError(f"Cannot load {section}.ca_file, cert_file or key_file: {error}.") from None
        return context


class Mqtt(Link):
    host: str = "127.0.0.1"
    port: Annotated[int, Field(gt=0, le=65535)] | None = None
    """Defaults to 1883, or 8883 with TLS."""
    topics: Annotated[tuple[str, ...], Field(min_length=1)] = ("fleet/{vehicle_id}", "fleet/{vehicle_id}/{signal}")
    client_id: str | None = None
    """Names the session in which the broker keeps messages. Defaults to `<kafka.prefix>-bridge`."""
    version: Literal["5", "3.1.1"] = "5"


class Gbt32960(Section):
    vins: tuple[str, ...] = ()
    """If any are given, no others are taken."""
    max_connections: Count = 900
    """A process may usually hold 1,024 files open."""
    max_frame_bytes: Annotated[int, Field(ge=64, le=65_560)] = 16_384
    idle_s: Positive = 300


class Vdv463(Login):
    username: Annotated[str, Field(pattern="^[^:]*$")] | None = None
    url: str | None = None
    presystem_id: str = "urn:wattline"
    every_s: Positive = 10
    """The least time between two lists."""


class Federation(Section):
    ca_file: Path | None = None
    """For a client: who vouches for the server, if not the system's own authorities."""
    cert_file: Path | None = None
    key_file: Path | None = None
    token: SecretStr | None = None
    """What a client must know to take part."""
    timeout_s: Positive = 600
    """How long the server waits for clients to join, and for each answer."""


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


class Kafka(Link):
    broker: str = "127.0.0.1:9092"
    """HOST:PORT, or several joined by commas."""
    prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,200}$")] = "wattline"
    """Starts each topic's name, and is the workers' consumer group."""
    topics: Topics = Topics()
    partitions: Count = 4
    """For topics that do not exist yet."""
    replication: Count | None = None
    """For topics that do not exist yet. Defaults to three, or as many brokers as there are."""
    sasl_mechanism: Literal["SCRAM-SHA-256", "SCRAM-SHA-512", "PLAIN"] = "SCRAM-SHA-512"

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
    mqtt: Mqtt = Mqtt()
    gbt32960: Gbt32960 = Gbt32960()
    vdv463: Vdv463 = Vdv463()
    federation: Federation = Federation()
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

    def files(self) -> list[Path | None]:
        """The files of data that the settings name, which a command must not overwrite."""
        charging = self.charging
        return [*self.layout.dbc, self.fleet.weather, charging.roster, charging.gtfs, charging.assignments]

    def overriding(self, section: str, **flags: Any) -> Self:
        """With those of a command's flags that were given."""
        return self._replacing(section, {name: value for name, value in flags.items() if value not in (None, [])})

    def with_broker(self, broker: str | None) -> Self:
        return self.overriding("kafka", broker=broker)

    def with_duties(self, roster: Path | None, gtfs: Path | None, assignments: Path | None) -> Self:
        """A roster or a feed that is given here replaces whichever the settings had."""
        sources = {"roster": roster, "gtfs": gtfs, "assignments": None} if roster or gtfs else {}
        return self._replacing("charging", sources).overriding("charging", assignments=assignments)

    def _replacing(self, name: str, values: dict[str, Any]) -> Self:
        section = getattr(self, name)
        given = {field: getattr(section, field) for field in section.model_fields_set}
        try:
            return self.model_copy(update={name: type(section).model_validate(given | values)})
        except ValidationError as error:
            raise WattlineError(f"In the {name} settings: {_reason(error)}.") from None


def _reason(error: ValidationError) -> str:
    # Pydantic's own text repeats the input, which may be a password.
    problem = error.errors()[0]
    return "no such setting" if problem["type"] == "extra_forbidden" else problem["msg"].removeprefix("Value error, ")


def load_settings(path: Path | None = None) -> Settings:
    """The defaults, overridden by a TOML file, overridden by `WATTLINE_*` variables."""
    place = f"{path} or a WATTLINE_* variable" if path else "a WATTLINE_* variable"
    try:
        written = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
        settings = Settings(**written)
    except OSError as error:
        raise WattlineError(f"{path}: cannot read the config file ({error.strerror}).") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise WattlineError(f"{path}: not valid TOML: {error}.") from None
    except SettingsError as error:
        raise WattlineError(f"In a WATTLINE_* variable: {error}.") from None
    except ValidationError as error:
        name = ".".join(map(str, error.errors()[0]["loc"])) or "settings"
        raise WattlineError(f"In {place}: {name}: {_reason(error)}.") from None
    return _paths_beside(settings, written, path.parent) if path else settings


def _paths_beside(value: Any, written: Any, folder: Path) -> Any:
    """A path in a config file is relative to that file. One from a variable is relative to where the command runs."""
    if isinstance(value, Path):
        return folder / value if isinstance(written, str) and Path(written) == value else value
    if isinstance(value, tuple) and isinstance(written, list) and len(value) == len(written):
        return tuple(_paths_beside(*pair, folder) for pair in zip(value, written, strict=True))
    if isinstance(value, dict) and isinstance(written, dict):
        return {key: _paths_beside(item, written.get(key), folder) for key, item in value.items()}
    if isinstance(value, BaseModel) and isinstance(written, dict):
        given = {name: getattr(value, name) for name in value.model_fields_set}
        return value.model_copy(update=_paths_beside(given, written, folder))
    return value
