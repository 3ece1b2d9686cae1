"""Sending a message to one service, through Apprise."""

import logging
import re
from urllib.parse import unquote

import apprise

from wattline.config import Route
from wattline.errors import WattlineError
from wattline.sinks.notifications.wording import Message

_TIMEOUT_S = 60
"""For one attempt. Chosen to be ample for a slow mail server."""
_SHORTEST_SECRET = 4
"""Shorter pieces of a URL are not hidden, since they would match ordinary words and numbers."""


class DeliveryError(WattlineError):
    """A service did not take a message. The text holds no part of its URL."""


class Service:
    """The service behind a route's URL, which is a secret and is never shown.

    Args:
        name: The route's name, by which it is known in errors.
        route: Its settings.

    Raises:
        WattlineError: If Apprise does not know the URL.
    """

    def __init__(self, name: str, route: Route) -> None:
        # Their lines can hold a URL's tokens. The reason for a failure is taken from the result, and cleaned.
        for library in ("apprise", "urllib3"):
            logging.getLogger(library).propagate = False
        self._name, self._url = name, route.url.get_secret_value()
        self._client = apprise.Apprise()
        if not self._client.add(self._url) or len(self._client) != 1:
            raise WattlineError(
                f"The URL of the route {name!r} is not one that Apprise knows. Give one address, such as "
                "mailtos://USER:PASSWORD@HOST?to=ADDRESS, or jsons://HOST/PATH for a webhook."
            )

    def send(self, message: Message) -> None:
        """Make one attempt to deliver `message` as plain text, and raise `DeliveryError` if it fails."""
        result = self._client.notify(
            message.body, message.title, message.level, apprise.NotifyFormat.TEXT, timeout=_TIMEOUT_S
        )
        if not result:
            reason = " ".join(entry.message for entry in result.logs()) or "no reason given"
            raise DeliveryError(f"The route {self._name!r} did not take a message: {self._without_secrets(reason)}")

    def _without_secrets(self, text: str) -> str:
        pieces = re.split(r"[/:@?&=,]", self._url.partition("://")[2])
        for piece in sorted({*pieces, *map(unquote, pieces)}, key=len, reverse=True):
            if len(piece) >= _SHORTEST_SECRET:
                text = re.sub(re.escape(piece), "***", text, flags=re.IGNORECASE)
        return text
