"""The forms that the functions' arguments may take, and their conversion."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from wattline.config import Settings, load_settings
from wattline.models.bundle import Bundle

PathLike = str | os.PathLike[str]
Source: TypeAlias = PathLike | pd.DataFrame
Config = PathLike | Settings | None


def as_names(names: Collection[str]) -> list[str]:
    """`names` as a list. A string is one name, and not its letters."""
    return [names] if isinstance(names, str) else list(names)


def optional_path(path: PathLike | None) -> Path | None:
    """`path` as a `Path`, if one was given."""
    return None if path is None else Path(path)


def as_table(table: Source) -> Path | pd.DataFrame:
    """A DataFrame as it is, and anything else as a `Path`."""
    return table if isinstance(table, pd.DataFrame) else Path(table)


def config_file(config: Config) -> Path | None:
    """The file that `config` names, if it names one."""
    return None if isinstance(config, Settings) else optional_path(config)


def as_settings(config: Config) -> Settings:
    """The settings that `config` is or names. With None, the defaults and the `WATTLINE_*` variables."""
    return config if isinstance(config, Settings) else load_settings(optional_path(config))


def as_bundle(model: Bundle | PathLike) -> Bundle:
    """The bundle that `model` is, or that is saved in that folder."""
    return model if isinstance(model, Bundle) else Bundle.load(Path(model))


def with_duties(
    config: Config, roster: PathLike | None, gtfs: PathLike | None, assignments: PathLike | None
) -> Settings:
    """The settings of `config`, with any `roster`, `gtfs` feed and `assignments` in place of its own."""
    return as_settings(config).with_duties(*map(optional_path, (roster, gtfs, assignments)))
