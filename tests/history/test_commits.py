"""A history stays whole through crashes, a full disk, other writers and readers."""

import errno
import itertools
import json
import os
import shutil
import threading
from datetime import date
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pandas as pd
import pytest
from drives import leg

import wattline
from wattline import Bundle, History, Settings, WattlineError
from wattline.history.archive import ROLES, Archive
from wattline.history.files import reading, writing
from wattline.history.layout import TABLES
from wattline.history.tables import as_objects

NAMES = ("a/1", "a/2", "b/c/3", "new/4")
BEFORE, AFTER = {"a/1": "old", "a/2": "old", "b/c/3": "old"}, {"a/1": "new", "b/c/3": "new", "new/4": "new"}


class Crash(BaseException):
    pass


def become(folder, contents):
    with writing(folder, None, "replay") as writer:
        for name in NAMES:
            writer.create(name).write_text(contents[name]) if name in contents else writer.remove(name)
        writer.commit()


def contents(folder):
    with reading(folder) as files:
        return {name: files.path(name).read_text() for own in ("a", "b/c", "new") for name in files.names(own)}


def test_a_crash_at_any_step_leaves_the_old_files_or_the_new(tmp_path, monkeypatch):
    outcomes = []
    for crash_at in itertools.count():
        become(folder := tmp_path / str(crash_at), BEFORE)
        steps = itertools.count()

        def crashing(call, crash_at=crash_at, steps=steps):
            def step(*arguments, **options):
                if next(steps) >= crash_at:  # Nothing is done from then on, as after kill -9.
                    raise Crash
                return call(*arguments, **options)

            return step

        with monkeypatch.context() as patch:
            for name in ("replace", "unlink", "mkdir", "rmdir"):
                patch.setattr(os, name, crashing(getattr(os, name)))
            patch.setattr(os, "fsync", crashing(lambda _: None))
            try:
                become(folder, AFTER)
                break
            except Crash:
                pass
        outcomes.append(contents(folder))
        with writing(folder, None, "replay"):
            pass
        assert {name: (folder / name).read_text() for name in NAMES if (folder / name).exists()} == outcomes[-1]
    first_new = outcomes.index(AFTER)
    assert first_new and outcomes == [BEFORE] * first_new + [AFTER] * (len(outcomes) - first_new)


def test_a_commit_waits_for_a_reader(tmp_path):
    become(tmp_path, BEFORE)
    with reading(tmp_path) as files:
        (thread := threading.Thread(target=become, args=(tmp_path, AFTER))).start()
        thread.join(0.2)
        assert files.path("a/1").read_text() == "old"
    thread.join()
    assert contents(tmp_path) == AFTER


def add(folder, records):
    return wattline.replay(pd.DataFrame(records), Bundle.untrained(), into=folder)


def test_a_full_disk_changes_nothing(tmp_path, monkeypatch):
    def full(path, _):
        raise OSError(errno.ENOSPC, "No space left on device")

    add(tmp_path, leg(0, 100))
    before = {name: History(tmp_path).arrow(name) for name in TABLES}
    monkeypatch.setattr(Path, "write_bytes", full)
    with pytest.raises(WattlineError, match="Make room"):
        add(tmp_path, leg(100, 100))
    assert before == {name: History(tmp_path).arrow(name) for name in TABLES}
    assert not (tmp_path / ".pending").exists()


def test_what_must_not_be_written_is_refused(tmp_path):
    with writing(tmp_path / "live", None, "archive") as writer:
        writer.commit()
        with pytest.raises(WattlineError, match="another command is writing"):
            add(tmp_path / "live", leg(0, 10))
    with pytest.raises(WattlineError, match="kept by `wattline archive`"):
        add(tmp_path / "live", leg(0, 10))
    with pytest.raises(WattlineError, match="is not a history, and is not empty"):
        add(tmp_path, leg(0, 10))
    manifest = shutil.copytree(tmp_path / "live", tmp_path / "later") / "history.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    for use in (History, lambda folder: add(folder, leg(0, 10))):
        with pytest.raises(WattlineError, match="Upgrade"):
            use(manifest.parent)


def test_a_trip_whose_start_moves_to_another_day_is_held_once(tmp_path):
    add(tmp_path / "replayed", leg(0, 100))
    [trip] = as_objects("trips", History(tmp_path / "replayed").arrow("trips"))
    moved = msgspec.structs.replace(trip, revision=99, start="2023-11-09T12:00:00Z")
    for offset, row in enumerate((trip, moved)):
        with writing(tmp_path / "live", None, "archive") as writer:
            archive = Archive(writer, Settings(), dict.fromkeys(ROLES, "id"))
            assert archive.offsets("trips") == ({0: 1} if offset else {})
            archive.take("trips", 0, [SimpleNamespace(value=msgspec.json.encode(row), offset=offset)])
            archive.commit(0)
    history = History(tmp_path / "live")
    assert (history.days("trips"), history.read("trips").revision.tolist()) == ([date(2023, 11, 9)], [99])
