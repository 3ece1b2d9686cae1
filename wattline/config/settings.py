"""All the sections together, and loading them from a TOML file and the environment."""

import tomllib
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from wattline.config.connections import Federation, Gbt32960, Kafka, Mqtt, Vdv463
from wattline.config.fleet import Charging, Fleet
from wattline.config.layout import Layout
from wattline.config.notifications import Notify
from wattline.config.processing import Alignment, Retention, Trips, Worker
from wattline.config.schedule import Schedule
from wattline.errors import WattlineError


class Settings(BaseSettings):
    """Every section of the settings. `WATTLINE_SECTION__KEY` variables override the arguments.

    >>> Settings(trips={"standstill_s": 120}).trips.standstill_s
    120.0
    """

    model_config = SettingsConfigDict(env_prefix="WATTLINE_", env_nested_delimiter="__", frozen=True)

    layout: Layout = Layout()
    fleet: Fleet = Fleet()
    alignment: Alignment = Alignment()
    trips: Trips = Trips()
    charging: Charging = Charging()
    schedule: Schedule = Schedule()
    mqtt: Mqtt = Mqtt()
    gbt32960: Gbt32960 = Gbt32960()
    vdv463: Vdv463 = Vdv463()
    notify: Notify = Notify()
    federation: Federation = Federation()
    kafka: Kafka = Kafka()
    worker: Worker = Worker()
    history: Retention = Retention()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Return the sources that pydantic-settings is to read: the environment first, and then the arguments."""
        # The file arrives as keyword arguments, and the environment overrides it.
        return env_settings, init_settings

    def files(self) -> list[Path | None]:
        """Return the data files that the settings name, or None where unset. A command must not overwrite them."""
        charging = self.charging
        duties = charging.roster, charging.gtfs, charging.assignments, charging.availability
        return [*self.layout.dbc, self.fleet.weather, *duties, *self.schedule.files()]

    def overriding(self, section: str, **flags: Any) -> Self:
        """Return a copy in which `flags` replace those settings of `section`, unless they are None or [].

        >>> Settings().overriding("mqtt", port=1884, host=None).mqtt.port
        1884
        """
        return self._replacing(section, {name: value for name, value in flags.items() if value not in (None, [])})

    def with_broker(self, broker: str | None) -> Self:
        """Return a copy that uses the Kafka `broker`, unless that is None."""
        return self.overriding("kafka", broker=broker)

    def with_duties(self, roster: Path | None, gtfs: Path | None, assignments: Path | None) -> Self:
        """Return a copy with the files of duties that a command was given.

        Args:
            roster: A roster, or None. It replaces the settings' roster or feed, and their assignments.
            gtfs: A GTFS feed, or None. It replaces the same.
            assignments: The table of which bus runs which block, or None.
        """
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
    """Load the defaults, overridden by a TOML file, overridden by `WATTLINE_*` variables.

    Args:
        path: The TOML file, or None. Relative paths in it are relative to its folder.

    Returns:
        The checked settings.

    Raises:
        WattlineError: If the file cannot be read, or a setting is unknown or invalid.
    """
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
