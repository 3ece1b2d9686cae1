"""The errors that a user can be shown."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class WattlineError(Exception):
    """A mistake that the user can mend. Its message names the file, the place and the cure."""


def require(package: str, extra: str) -> None:
    if find_spec(package) is None:
        raise WattlineError(
            f"This needs {package}, which is an extra. Install it with: pip install 'wattline[{extra}]'"
        )


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, or nothing when none is close."""
    closest = get_close_matches(word, list(choices), n=1)
    return f" Did you mean {closest[0]!r}?" if closest else ""
