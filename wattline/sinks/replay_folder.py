"""Reading a replay's folder, for what can run on one in place of the topics."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from wattline.errors import WattlineError
from wattline.schemas.registry import OUTPUTS
from wattline.state import migrations

log = logging.getLogger(__name__)


class _Summary(msgspec.Struct):
    format: int
    timezone: str


def zone_of(folder: Path) -> str:
    """Return the time zone of the replay in `folder`, or raise `WattlineError` if it holds none."""
    try:
        return migrations.OUTPUTS.decode((folder / "summary.json").read_bytes(), _Summary, folder).timezone
    except (OSError, msgspec.MsgspecError) as error:
        raise WattlineError(f"{folder}: not a replay's folder ({error}). Make one with `wattline replay`.") from None


def rows_in(folder: Path, name: str) -> Iterator[Any]:
    """Yield the rows of the JSON Lines output `name` in `folder`. A line that is not one is logged."""
    path, decode = folder / OUTPUTS[name].file, msgspec.json.Decoder(OUTPUTS[name].row_type).decode
    if name in ("alerts", "schedule") and not path.exists():  # 0.1.0 wrote no alerts, and a schedule comes later.
        return
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                yield decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                log.warning("%s, line %d, is passed over: %s", path, number, error)
