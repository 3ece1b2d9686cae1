"""The file in which the notifier remembers what it has sent."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from wattline.errors import WattlineError
from wattline.io.writing import as_json, staged_file
from wattline.sinks.notifications.notices import Notice
from wattline.sinks.notifications.outbox import OutboxState
from wattline.state import migrations


class NotifierState(msgspec.Struct):
    """Each route's outbox by its name, and the watchdog's notices by their kind. It holds no URL."""

    format: int
    outboxes: dict[str, OutboxState] = {}
    watchdog: dict[str, list[Notice]] = {}


def read_state(path: Path) -> NotifierState:
    """The state in `path`, or a new one if there is no such file. Any other file raises a `WattlineError`."""
    try:
        return migrations.NOTIFIER_STATE.decode(path.read_bytes(), NotifierState, path)
    except FileNotFoundError:
        return NotifierState(migrations.NOTIFIER_STATE.version)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise WattlineError(
            f"{path}: not the state of `wattline notify` ({error}). Choose another --state, or delete it to be told "
            "again of all that is in force."
        ) from None


def write_state(path: Path, state: NotifierState) -> None:
    """Replace `path` with `state`, whole or not at all."""
    with staged_file(path) as staged:
        staged.write_bytes(as_json(state))


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Be the only notifier that uses the state in `path`, since two would overwrite each other's."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f".{path.name}.lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise WattlineError(f"{path}: another `wattline notify` is using it. Choose another --state.") from None
        yield
