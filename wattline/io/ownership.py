"""Which of a folder's files Wattline wrote, and may therefore replace."""

import hashlib
import json
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

RECORD = ".wattline.json"
SINGLE_FILE = "single file"
"""The `result` of a file that is a whole result by itself."""

# Bundles and learners list their own files, so they are known wherever they are copied.
# For each, its JSON file and a key that this has besides `format`.
_MODELS = {"bundle": ("manifest.json", "stages"), "learner": ("learner.json", "preparation")}

# Version 0.1.0 kept no record. Its folders are known by their JSON file in the same way, and have these other files.
_REPORTS = {
    "replay": (
        *("summary.json", "records", "power.parquet", "trips.csv", "stops.csv", "sessions.csv", "drift.jsonl"),
        *("charging.jsonl", "vdv463.json", "rejected.jsonl", "report.html", "fleet.xlsx", "days.csv"),
    ),
    "evaluation": ("evaluation.json", "study", "evaluation.html"),
    "explanation": ("explanation.json", "importance_kw", "explanation.html"),
    "comparison": ("comparison.json", "learners", "comparison.html"),
    "federation": ("federation.json", "rounds", "federation.html"),
}
_SEGMENTS = b"vehicle_id,trip_id,revision,closed,kind,"
_STARTS = {
    "trips.csv": _SEGMENTS,
    "stops.csv": _SEGMENTS,
    "sessions.csv": b"vehicle_id,session_id,start,end,hours,",
    "days.csv": b"vehicle_id,service_day,distance_km,energy_kwh,charged_kwh,estimated_share,",
}
"""Users have files by these names too, so the name alone is not enough."""

# Its single files are known by their whole first line. Not `simulate`'s, whose header real recordings have too.
_HEADERS = {
    b"line,predicted,extrapolated,missing_inputs",
    b"line,predicted,extrapolated,missing_inputs,budget,p_over_budget,at_risk",
    b"start,vehicle_id,route_id,distance_km,actual_kwh,forecast_kwh,upper_kwh,baseline_kwh,day_ahead_kwh,"
    b"actual_soc_pct,forecast_soc_pct",
    b"block_id,vehicle_id,departure,distance_km,energy_kwh,upper_kwh,capacity_kwh,capacity_source,lowest_soc_pct,"
    b"feasible,shortfall_kwh,extrapolated",
    b"vehicle_type,level_of_loading,incline,mean_speed_kmh,t_amb,consumption_kwh_per_km,extrapolated",
}


class WrittenFile(msgspec.Struct):
    """One file that Wattline wrote."""

    result: str
    """What it is a part of, such as `bundle`."""
    sha256: list[str]
    """Of its content, and of the content that it replaced, which a crash may have left in place. Empty if unknown."""


class Record(msgspec.Struct):
    """The hidden file in which Wattline lists what it wrote in a folder."""

    format: int = 1
    files: dict[str, WrittenFile] = {}


def digest(path: Path) -> str:
    """The SHA-256 of the file at `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_record(folder: Path) -> Record:
    """The record in `folder`, or an empty one if that is missing or damaged."""
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((folder / RECORD).read_bytes(), type=Record)
    return Record()


class Ownership:
    """What Wattline wrote in a folder, going by the folder's record and by the results that describe themselves.

    It reads each file at most once, so make another after anything may have changed.
    """

    def __init__(self, folder: Path) -> None:
        self.digest = cache(digest)
        self._folder, recorded = folder, read_record(folder).files
        self._files = _unrecorded_reports(folder, recorded) | recorded | _models(folder)

    def lists(self, name: str) -> bool:
        """Whether Wattline once wrote a file with this name, whatever it holds now."""
        return name in self._files

    def result_of(self, name: str) -> str | None:
        """The result that the file with this name belongs to, or None if it is not as Wattline wrote it."""
        path = self._folder / name
        if not path.is_file():
            return None
        if (written := self._files.get(name)) is None:
            return SINGLE_FILE if _first_line(path) in _HEADERS else None
        is_intact = self.digest(path) in written.sha256 if written.sha256 else _looks_right(path)
        return written.result if is_intact else None

    def files_of(self, result: str) -> list[str]:
        """The names of the files of `result` that are as Wattline wrote them."""
        listed = (name for name, one in self._files.items() if one.result == result and Path(name).name == name)
        return [name for name in listed if self.result_of(name)]


def is_replays_power(path: Path) -> bool:
    """Whether `path` is a replay's `power.parquet`, which has the columns of a recording but is not one."""
    return path.name == "power.parquet" and Ownership(path.parent).result_of(path.name) == "replay"


def _models(folder: Path) -> dict[str, WrittenFile]:
    files: dict[str, WrittenFile] = {}
    for result, (name, key) in _MODELS.items():
        if document := _document(folder / name, key):
            listed = document.get("files", {str(document.get("file")): document.get("sha256")})
            if isinstance(listed, dict):
                files |= {own: WrittenFile(result, [sha256]) for own, sha256 in listed.items()}
            files[name] = WrittenFile(result, [])
    return files


def _unrecorded_reports(folder: Path, recorded: dict[str, WrittenFile]) -> dict[str, WrittenFile]:
    files = {"roster.csv": WrittenFile("demo", [])} if (folder / ".wattline-demo").exists() else {}
    for result, (name, key, *others) in _REPORTS.items():
        if name not in recorded and _document(folder / name, key):
            files |= dict.fromkeys([name, *others], WrittenFile(result, []))
    return files


def _document(path: Path, key: str) -> dict[str, Any] | None:
    with suppress(OSError, ValueError, RecursionError):
        document = json.loads(path.read_bytes()) if path.is_file() else None
        if isinstance(document, dict) and {"format", key} <= document.keys():
            return document
    return None


def _first_line(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline(max(map(len, _HEADERS)) + 2).rstrip(b"\r\n")


def _looks_right(path: Path) -> bool:
    if path.suffix == ".xlsx":
        with suppress(OSError, KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as book:
            return b"<cp:lastModifiedBy>Wattline<" in book.read("docProps/core.xml")
        return False
    if path.suffix != ".parquet":
        return _first_line(path).startswith(_STARTS.get(path.name, b""))
    import pyarrow.parquet

    with suppress(OSError, ValueError):
        return b"wattline.format" in (pyarrow.parquet.read_schema(path).metadata or {})
    return False
