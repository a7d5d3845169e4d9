"""Progress bars with the time left, on standard error."""

import math
import time
from collections.abc import Iterable, Iterator
from datetime import timedelta

from rich import progress
from rich.console import Console

LOG_INTERVAL = 30  # seconds


def track_progress[T](
    items: Iterable[T], title: str, total: int, completed: int = 0, deadline: float = math.inf
) -> Iterator[T]:
    """Yield `items`, counting from `completed` to `total`. Without a terminal, log a line every `LOG_INTERVAL`.

    `deadline` is the `time.monotonic()` at which the caller will stop. The total is lowered to what fits before it.
    """
    console = Console(stderr=True, markup=False, highlight=False)
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    task = bar.add_task(title, total=total, completed=completed)
    last_log_time = time.monotonic()
    with bar:
        for item in items:
            yield item
            bar.advance(task)
            if deadline < math.inf and (speed := bar.tasks[0].speed):
                reachable = bar.tasks[0].completed + speed * max(deadline - time.monotonic(), 0)
                bar.tasks[0].total = min(total, math.ceil(reachable))  # `update` would discard the speed
            if bar.disable and time.monotonic() - last_log_time > LOG_INTERVAL:
                state, last_log_time = bar.tasks[0], time.monotonic()
                time_left = timedelta(seconds=state.time_remaining or 0)
                console.print(f"{title} {state.completed}/{state.total}, {time_left} left")
