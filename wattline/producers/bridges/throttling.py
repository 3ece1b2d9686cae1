"""Keeping one sender's faults from flooding the topic of rejected records."""

from collections import Counter

from wattline.schemas.rejections import Rejection

MAX_LISTED_PER_SOURCE = 100
"""For one source and reason in a period. A judgement: more than a 1 Hz feed sends, and ample to find a cause."""
MAX_LISTED = 2000
"""For all sources in a period, since a sender can change its topic or port. Chosen as some 2 MB of rejections."""
PERIOD_S = 60.0
"""Chosen so that the counts arrive while someone is still looking."""
_OTHER_SOURCES = "other sources"


class RejectionThrottle:
    """Lets each source's first rejections in a period be listed, and counts the rest.

    >>> throttle, junk = RejectionThrottle(), Rejection(reason="malformed", detail="", source="mqtt a", position=1)
    >>> sum(throttle.admit(junk) for _ in range(5000)), [one.detail for one in throttle.end_period()]
    (100, ['4900 more were rejected for this reason, and are not listed'])
    """

    def __init__(self) -> None:
        self._listed: Counter[tuple[str, str]] = Counter()
        self._unlisted: Counter[tuple[str, str]] = Counter()
        self._last_position: dict[tuple[str, str], int] = {}
        self._total_listed = 0

    def admit(self, rejection: Rejection) -> bool:
        """Return whether `rejection` is to be listed. If it is not, it is counted."""
        key = rejection.source, rejection.reason
        if self._listed[key] < MAX_LISTED_PER_SOURCE and self._total_listed < MAX_LISTED:
            self._listed[key] += 1
            self._total_listed += 1
            return True
        key = key if key in self._listed else (_OTHER_SOURCES, rejection.reason)
        self._unlisted[key] += 1
        self._last_position[key] = rejection.position
        return False

    def end_period(self) -> list[Rejection]:
        """Start a new period, and return a rejection for each count of those that were not listed in the last."""
        counts = [
            Rejection(
                reason=reason,
                detail=f"{count} more were rejected for this reason, and are not listed",
                source=source,
                position=self._last_position[source, reason],
            )
            for (source, reason), count in self._unlisted.items()
        ]
        self._listed, self._unlisted, self._last_position, self._total_listed = Counter(), Counter(), {}, 0
        return counts
