"""Choosing among the channels and source addresses that send one signal, and combining those of several packs."""

import json
import logging
from itertools import product
from statistics import fmean
from typing import Any, NamedTuple

from wattline.config import Column
from wattline.errors import WattlineError
from wattline.telemetry.signals import COLUMN, SIGNALS

log = logging.getLogger(__name__)

_MAX_STRAY_FRAMES = 10
"""From other senders, before they are taken for a mix and not for noise. A judgement: a second at 10 Hz."""
_FORGET_STRAYS_S = 60.0
"""Strays further apart are not counted together. Chosen above any regular message's period, so noise never adds up."""
_MIN_HOLD_S = 5.0
"""How long one pack's reading waits for the others'. A judgement: five periods of a 1 Hz message."""
_COMBINE: dict[str, Any] = {"sum": sum, "mean": fmean, "min": min, "max": max}


class MixedSendersError(WattlineError):
    """Several senders give a signal, and the layout does not say which is meant."""


class Sender(NamedTuple):
    """Where a reading came from. In a choice of senders, None stands for any."""

    dbc_signal: str
    channel: str | None
    source: int | None

    def __str__(self) -> str:
        parts = [] if self.channel is None else [f"channel = {json.dumps(self.channel)}"]
        parts += [] if self.source is None else [f"source = 0x{self.source:02X}"]
        return f"{self.dbc_signal} ({', '.join(parts)})" if parts else self.dbc_signal


def column_name(signal: str, column: Column) -> str:
    """Return what decoded frames call `signal`. Two signals may choose different senders of the same `column`."""
    return f"{column.column} for {signal}" if column.channel or column.source or column.others else column.column


class SenderSelection:
    """Makes one signal from the senders that the layout chooses for it.

    Args:
        signal: The signal's name.
        column: Its entry in the layout.

    >>> packs = SenderSelection("pack_current_a", Column(column="I", source=[1, 2], combine="sum"))
    >>> [packs.add(packs.choice_for(one := Sender("I", None, source)), one, 0.0, 30.0) for source in (1, 2)]
    [None, 60.0]
    """

    def __init__(self, signal: str, column: Column) -> None:
        self.name, self._signal, self._column = column_name(signal, column), signal, column
        choices = product((column.column, *column.others), column.channel or [None], column.source or [None])
        self._choices = list(dict.fromkeys(map(Sender._make, choices)))
        self._hold_s = max(SIGNALS[COLUMN[signal]].hold_s if signal in COLUMN else 0, _MIN_HOLD_S)
        self._senders: dict[Sender, Sender] = {}
        self._passed_over: Sender | None = None
        self._latest: dict[Sender, tuple[float, float]] = {}
        self._complete_at: float | None = None
        self._strays, self._stray_at, self._has_warned = 0, 0.0, False

    def choice_for(self, sender: Sender) -> Sender | None:
        """Return the layout's choice that covers `sender`, or None if its readings are not wanted."""
        for choice in self._choices:
            if all(chosen in (None, actual) for chosen, actual in zip(choice, sender, strict=True)):
                return choice
        self._passed_over = sender
        return None

    def add(self, choice: Sender, sender: Sender, time: float, value: float) -> float | None:
        """Take a valid `value` that `sender` gave at `time`, under the layout's `choice`.

        Returns:
            The signal's value. It is None while a pack is silent, since a part of a sum would pass for the whole.

        Raises:
            ValueError: If another sender already gives this choice.
            MixedSendersError: Once, when that keeps happening. From then on the signal has no value.
        """
        if self._strays >= _MAX_STRAY_FRAMES:
            return None
        if (first := self._senders.setdefault(choice, sender)) != sender:
            self._strays = self._strays + 1 if time - self._stray_at <= _FORGET_STRAYS_S else 1
            self._stray_at = time
            raise (ValueError if self._strays < _MAX_STRAY_FRAMES else MixedSendersError)(
                f"layout.signals.{self._signal} is sent by both {first} and {sender}. Give it the channel or "
                'source that is meant. For several packs, list them and add combine = "sum" or "mean".'
            )
        if len(self._choices) == 1:
            return value
        if value not in self._column.missing:
            self._latest[choice] = time, value
        fresh = {one: held for one, (at, held) in self._latest.items() if abs(time - at) <= self._hold_s}
        if self._complete_at is None or len(fresh) == len(self._choices):
            self._complete_at = time
        if len(fresh) == len(self._choices):
            return _COMBINE[self._column.combine or ""](fresh.values())
        if time - self._complete_at > self._hold_s and not self._has_warned:
            self._has_warned = True
            silent = next(one for one in self._choices if one not in fresh)
            log.warning("%s is unknown while %s is silent.", self._signal, silent)
        return None

    def unheard(self) -> str | None:
        """Return a sentence that names a chosen sender that has given no reading yet, if there is one."""
        for choice in self._choices:
            if choice not in self._senders:
                instead = f", but there was {self._passed_over}" if self._passed_over else ""
                return f"layout.signals.{self._signal}: no reading came from {choice}{instead}."
        return None
