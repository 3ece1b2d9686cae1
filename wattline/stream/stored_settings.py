"""The settings that results depend on, stored with a checkpoint so that its input can be run again under them."""

import msgspec

from wattline.config import Settings

_SECTIONS = ("fleet", "alignment", "trips", "charging", "worker")
"""None of them holds a secret."""


def encode_settings(settings: Settings) -> bytes:
    """Every setting of those sections as JSON, defaults too, since a later version's may differ."""
    return settings.model_dump_json(include=set(_SECTIONS)).encode()


def decode_settings(stored: bytes, current: Settings) -> Settings:
    """The `current` settings, overridden by the `stored` ones. Any that no longer exists is dropped."""
    sections = msgspec.json.decode(stored or b"{}")
    return current.model_copy(
        update={
            name: type(section).model_validate(section.model_dump() | sections[name], extra="ignore")
            for name in _SECTIONS
            if name in sections and (section := getattr(current, name))
        }
    )
