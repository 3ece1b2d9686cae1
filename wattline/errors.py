"""The errors that a user can be shown."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class WattlineError(Exception):
    """A mistake that the user can correct. Its message names the file, the place and the cure."""


def require(package: str, extra: str) -> None:
    """Raise a `WattlineError` that says to install the `extra`, unless `package` can be imported."""
    if find_spec(package) is None:
        raise WattlineError(
            f"This needs {package}, which is an extra. Install it with: pip install 'wattline[{extra}]'"
        )


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the closest of `choices` to `word`, or '' when none is close.

    >>> did_you_mean("sped_kmh", ["speed_kmh", "soc_pct"])
    " Did you mean 'speed_kmh'?"
    """
    closest = get_close_matches(word, list(choices), n=1)
    return f" Did you mean {closest[0]!r}?" if closest else ""
