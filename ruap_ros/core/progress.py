"""Progress bars, on standard error."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, ProgressColumn, Task
from rich.text import Text

from ruap_ros.core.skip_report import to_printable_text

T = TypeVar("T")
console = Console(stderr=True, emoji=False)


class _PlainLabelColumn(ProgressColumn):
    """Shows the task's description without interpreting markup or emoji codes."""

    def render(self, task: Task) -> Text:
        return Text(task.description)


def track_progress(
    items: Iterable[T], label: str, total: int | None, *, completed: int = 0
) -> Iterator[T]:
    """Yield `items` under a progress bar named `label` that runs from `completed` to `total`."""
    columns = (_PlainLabelColumn(), *Progress.get_default_columns()[1:], MofNCompleteColumn())
    with Progress(*columns, console=console, refresh_per_second=4, redirect_stdout=False) as bar:
        task = bar.add_task(to_printable_text(label), total=total, completed=completed)
        for item in items:
            yield item
            bar.advance(task)
