"""Which of a folder's files Wattline wrote, and may therefore replace."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

RECORD = ".wattline.json"


class WrittenFile(msgspec.Struct):
    """One file that Wattline wrote."""

    result: str
    """What it is a part of, such as `bundle`."""
    sha256: list[str]
    """Of its content, and of the content that it replaced, which a crash in mid-swap may have left in place."""


class Record(msgspec.Struct):
    """The hidden file in which Wattline lists what it wrote in a folder."""

    format: int = 1
    files: dict[str, WrittenFile] = {}


def digest(path: Path) -> str:
    """The SHA-256 of a file, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_record(folder: Path) -> Record:
    """What Wattline wrote in `folder`, and is still there."""
    files = _self_described(folder)
    with suppress(OSError, msgspec.DecodeError):
        files |= msgspec.json.decode((folder / RECORD).read_bytes(), type=Record).files
    return Record(files={name: one for name, one in files.items() if "/" not in name and (folder / name).is_file()})


def is_unchanged(path: Path, record: Record) -> bool:
    """Whether the file at `path` is one that `record` lists, with the content that Wattline gave it."""
    written = record.files.get(path.name)
    return written is not None and (not written.sha256 or digest(path) in written.sha256)


# Results of format 1 have no record. Each is known by a JSON file with `format` and this key, and has these others.
_FORMAT_1 = {
    "manifest.json": ("stages", "bundle", ""),
    "learner.json": ("preparation", "learner", ""),
    "summary.json": (
        "records",
        "replay",
        """power.parquet trips.csv stops.csv sessions.csv drift.jsonl charging.jsonl vdv463.json rejected.jsonl
        report.html""",
    ),
    "evaluation.json": ("study", "evaluation", "evaluation.html"),
    "explanation.json": ("importance_kw", "explanation", "explanation.html"),
    "comparison.json": ("learners", "comparison", "comparison.html"),
    "federation.json": ("rounds", "federation", "federation.html"),
}


def _self_described(folder: Path) -> dict[str, WrittenFile]:
    """The files of results that have no record: those of format 1, and bundles copied without their hidden file."""
    if (folder / RECORD).exists():
        return {}
    files = {"roster.csv": WrittenFile("demo", [])} if (folder / ".wattline-demo").exists() else {}
    for name, (key, result, others) in _FORMAT_1.items():
        document: Any = None
        with suppress(OSError, ValueError, RecursionError):
            document = json.loads((folder / name).read_bytes())
        if isinstance(document, dict) and {"format", key} <= document.keys():
            files |= dict.fromkeys([name, *others.split()], WrittenFile(result, []))
            if isinstance(listed := document.get("files"), dict):
                files |= {name: WrittenFile(result, [sha256]) for name, sha256 in listed.items()}
    return files
