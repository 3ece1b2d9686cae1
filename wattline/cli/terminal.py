"""Progress on stderr, and lines and tables on stdout."""

import json
import sys
from collections.abc import Callable, Iterable
from typing import Any, Self

import msgspec
from rich import box
from rich import progress as bars
from rich.console import Console, RenderableType
from rich.table import Table

from wattline.jobs.progress import Progress


class ProgressBars(Progress):
    """A bar on stderr for each activity, if that is a terminal. `share_done` gives how far along it is, 0 to 1."""

    def __init__(self, share_done: Callable[[], float] | None = None) -> None:
        self._share_done = share_done
        console = Console(stderr=True)
        self._display = bars.Progress(
            bars.TextColumn("{task.description}"),
            bars.BarColumn(),
            bars.TextColumn("{task.fields[count]}"),
            bars.TimeElapsedColumn(),
            console=console,
            disable=not console.is_terminal,
        )
        self._records = 0

    def __enter__(self) -> Self:
        self._display.start()
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if not error:
            self._complete()
        if not self._display.disable:
            self._display.stop()

    def begin(self, activity: str) -> None:
        """Complete the last bar, and start one for `activity`."""
        self._complete()
        self._records = 0
        self._display.add_task(activity, total=None, count="")

    def advance(self, records: int) -> None:
        """Add this many records to the current bar."""
        self._records += records
        task = self._display.task_ids[-1]
        self._display.update(task, count=f"{self._records:,} records")
        if self._share_done:
            self._display.update(task, total=1, completed=min(self._share_done(), 0.99))

    def _complete(self) -> None:
        for task in self._display.task_ids[-1:]:
            self._display.update(task, total=1, completed=1)


class ProgressSteps(ProgressBars):
    """For a job of many short steps: one line on a terminal, and a line for each anywhere else."""

    def begin(self, activity: str) -> None:
        """Show `activity` in place of the last one."""
        if self._display.disable:
            print(printable(activity), file=sys.stderr)
        for task in self._display.task_ids:
            self._display.update(task, description=activity, count="")
        if not self._display.task_ids:
            super().begin(activity)


def show(result: Any, as_json: bool, describe: Callable[[], Iterable[RenderableType]]) -> None:
    """Print `result` as JSON if `as_json`, and otherwise the lines and tables that `describe` gives."""
    if as_json:
        print(json.dumps(msgspec.json.decode(msgspec.json.encode(result)), indent=2))
        return
    # Vehicle ids and file names are text, not markup.
    console = Console(markup=False, highlight=False, emoji=False)
    for part in describe():
        console.print(part, soft_wrap=isinstance(part, str))


def table(title: str, header: list[str], rows: Iterable[list[str]], text_columns: int = 1) -> Table:
    """A table of `rows` under `title` and `header`. The first `text_columns` align left, and the rest right."""
    # Padded on one side only, so that the widest fits in 80 columns.
    drawn = Table(title=title, title_justify="left", title_style="bold", box=box.SIMPLE_HEAD, padding=(0, 0, 0, 1))
    for index, name in enumerate(header):
        drawn.add_column(name, justify="left" if index < text_columns else "right", overflow="fold")
    for row in rows:
        drawn.add_row(*map(printable, row))
    return drawn


def printable(text: str) -> str:
    """`text` without the control characters that a terminal would act on."""
    return "".join(filter(str.isprintable, text))
