"""Showing how far a long job has come."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LINE_SECONDS = 30


@contextmanager
def progress_bar(label: str | None, total: int) -> Iterator[Callable[[int], None]]:
    """Gives a function that counts finished items. A terminal gets a bar, and a log a line now and then."""
    if not (label and total):
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    console, columns = Console(stderr=True), (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, reported = bar.add_task(label, total=total), time.monotonic()

        def advance(count: int) -> None:
            nonlocal reported
            bar.advance(task, count)
            if not console.is_terminal and time.monotonic() - reported > LINE_SECONDS:
                console.print(f"{label}: {bar.tasks[0].completed:,} of {total:,}")
                reported = time.monotonic()

        yield advance
