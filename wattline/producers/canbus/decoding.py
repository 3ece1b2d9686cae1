"""Turning frames into the values of the signals that a layout maps."""

from collections import Counter
from typing import Any, NamedTuple

from wattline.config import Column, Layout
from wattline.errors import WattlineError
from wattline.producers.canbus import j1939
from wattline.producers.canbus.dbc import find_signal, load_messages
from wattline.producers.canbus.senders import Sender, SenderSelection

_MAX_KNOWN_IDS = 100_000
"""Bounds the cache of frame ids against a log of noise. Chosen far above the number that a real bus uses."""
_NAN = float("nan")


class _Mapped(NamedTuple):
    selection: SenderSelection
    column: Column
    dbc_signal: str
    message: Any
    signal: Any


class _Target(NamedTuple):
    """A signal that frames with one id on one channel give."""

    selection: SenderSelection
    choice: Sender
    sender: Sender
    name: str
    scale: float
    offset: float
    highest_raw: float


_Route = dict[Any, list[_Target]]
"""The cantools messages that a frame is decoded as, each with the signals to take from it."""


class CanDecoder:
    """Decodes the signals that a layout maps from one vehicle's CAN frames, which are given in order.

    Args:
        layout: Names the DBC files and, under `signals`, those of their signals to read.

    Raises:
        WattlineError: If there is no DBC or no mapping, or a mapped signal is missing or ambiguous.
    """

    def __init__(self, layout: Layout) -> None:
        if not layout.dbc:
            raise WattlineError("A CAN interface needs a DBC file: give --dbc, or layout.dbc.")
        messages = load_messages(layout.dbc)
        if not layout.signals:
            raise WattlineError(
                "Say under [layout.signals] which of the DBC's signals to read; `wattline inspect` suggests some."
            )
        self._selections = [SenderSelection(name, column) for name, column in layout.signals.items()]
        self.columns = list(dict.fromkeys(selection.name for selection in self._selections))
        self._mapped = [
            _Mapped(selection, column, name, *find_signal(name, messages))
            for selection, column in zip(self._selections, layout.signals.values(), strict=True)
            for name in dict.fromkeys((column.column, *column.others))
        ]
        for one in self._mapped:
            if one.column.source and not one.message.is_extended_frame:
                raise WattlineError(f"layout.signals: {one.dbc_signal} has an 11-bit id, and so no source address.")
        extended = [message for message in messages if message.is_extended_frame]
        self._defined_ids = {message.frame_id for message in extended}
        self._meanings = Counter(j1939.pgn(message.frame_id) for message in extended if j1939.is_j1939(message))
        self._transport = j1939.Reassembler(
            {j1939.pgn(one.message.frame_id) for one in self._mapped if one.message.is_extended_frame}
        )
        self._routes: dict[tuple[int, bool, Any], _Route | None] = {}

    def decode(self, frame: Any) -> dict[str, float] | None:
        """Decode one python-can `frame`.

        Returns:
            Its valid mapped signals in the DBC's units, by the names in `columns`. None if the frame is not mapped.

        Raises:
            ValueError: If it is mapped and cannot be used.
            MixedSendersError: If it shows that a signal has several senders, among which the layout does not choose.
        """
        key = frame.arbitration_id, frame.is_extended_id, frame.channel
        if (route := self._routes.get(key, False)) is False:
            route = self._route(*key)
        if route == {} or frame.is_error_frame or frame.is_remote_frame:
            return None
        data = frame.data
        if route is None:
            if not (whole := self._transport.add(frame.channel, frame.arbitration_id, data)):
                return None
            route, data = self._route(whole[0], True, frame.channel), whole[1]
        return self._values(route, data, frame.timestamp) if route else None  # type: ignore[arg-type]

    def unheard(self) -> list[str]:
        """Return a sentence for each mapped signal that lacks readings from one of its senders so far."""
        return [sentence for selection in self._selections if (sentence := selection.unheard())]

    def _values(self, route: _Route, data: bytes, time: float) -> dict[str, float]:
        from cantools.database import DecodeError

        values = {}
        for message, targets in route.items():
            try:
                raw = message.decode(data, decode_choices=False, scaling=False)
            except DecodeError as error:
                raise ValueError(str(error)) from None
            for selection, choice, sender, name, scale, offset, highest_raw in targets:
                if raw.get(name, _NAN) <= highest_raw:
                    value = selection.add(choice, sender, time, raw[name] * scale + offset)
                    if value is not None:
                        values[selection.name] = value
        return values

    def _route(self, frame_id: int, is_extended: bool, channel: Any) -> _Route | None:
        """The result is None for the packets of a longer message."""
        key = frame_id, is_extended, channel
        if key in self._routes:
            return self._routes[key]
        route: _Route = {}
        for one in self._mapped:
            sender = Sender(
                one.dbc_signal, None if channel is None else str(channel), frame_id & 0xFF if is_extended else None
            )
            if self._carries(frame_id, is_extended, one) and (choice := one.selection.choice_for(sender)):
                signal, highest_raw = one.signal, j1939.highest_raw(one.message, one.signal)
                target = _Target(one.selection, choice, sender, signal.name, signal.scale, signal.offset, highest_raw)
                route.setdefault(one.message, []).append(target)
        is_packet = not route and is_extended and j1939.pgn(frame_id) in j1939.TRANSPORT_PGNS
        if len(self._routes) < _MAX_KNOWN_IDS:
            self._routes[key] = None if is_packet else route
        return None if is_packet else route

    def _carries(self, frame_id: int, is_extended: bool, mapped: _Mapped) -> bool:
        message = mapped.message
        if (frame_id, is_extended) == (message.frame_id, message.is_extended_frame):
            return True
        group = j1939.pgn(frame_id)
        if not (is_extended and message.is_extended_frame and group == j1939.pgn(message.frame_id)):
            return False
        if mapped.column.source:
            return True
        if not j1939.is_j1939(message) or frame_id in self._defined_ids:
            return False
        # A message may come from any address, unless the DBC gives its PGN other meanings from other addresses.
        return self._meanings[group] == 1 or frame_id & 0xFF == message.frame_id & 0xFF
