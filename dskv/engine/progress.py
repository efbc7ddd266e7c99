"""A progress bar on stderr that appears only once work has proved long."""

import logging
import sys
import time
from typing import Any

from dskv.engine.settings import setting

BAR_AFTER_SECONDS = 1.0
LOG_EVERY_SECONDS = 30.0
logger = logging.getLogger("dskv")


class Progress:
    """A bar in a terminal or a notebook; in a batch job's log, a line now and then."""

    _open = 0

    def __init__(self, label: str, total: int, done: int = 0) -> None:
        self.label, self.total, self.done = label, total, done
        self.enabled = setting("progress", True)
        self.interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        self.last_report = time.monotonic()
        self.bar: Any = None

    def __enter__(self) -> "Progress":
        # Only the outermost piece of work reports.
        self.enabled = self.enabled and not Progress._open
        Progress._open += 1
        return self

    def __exit__(self, *_: object) -> None:
        Progress._open -= 1
        if self.bar is not None:
            self.bar.stop()

    def advance(self, steps: int = 1) -> None:
        self.done += steps
        waited = time.monotonic() - self.last_report
        if self.bar is not None:
            self.bar.update(self.bar.task_ids[0], completed=self.done)
        elif not self.enabled or self.done >= self.total:
            return
        elif self.interactive and waited > BAR_AFTER_SECONDS:
            self._show_bar()
        elif waited > LOG_EVERY_SECONDS:
            logger.info("%s: %d%%", self.label, 100 * self.done // self.total)
            self.last_report = time.monotonic()

    def _show_bar(self) -> None:
        from rich.console import Console
        from rich.progress import Progress as Bar

        self.bar = Bar(console=Console(stderr=True), transient=True, redirect_stdout=False)
        self.bar.add_task(self.label, total=self.total, completed=self.done)
        self.bar.start()
