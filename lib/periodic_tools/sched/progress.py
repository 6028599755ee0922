"""The progress bar, for a terminal."""

from __future__ import annotations

import os
import stat
import time

from periodic_tools.core.terminal import is_live, width

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from periodic_tools.core.loop import Loop
    from periodic_tools.sched.output import Output

    Counts = Callable[[], tuple[int, int, int | None, str]]  # settled, of them skipped, total, remark


class Progress:
    def __init__(self, loop: Loop, output: Output, counts: Counts) -> None:
        self._loop, self._output, self._counts = loop, output, counts
        self._began = time.monotonic()
        # What reads a pipe may print to the same terminal, at moments that we cannot know.
        self._piped = stat.S_ISFIFO(os.fstat(1).st_mode)
        self._timer = loop.after(1, self._draw) if is_live(2) else None

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._output.clear_bar()

    def _draw(self) -> None:
        if self._piped and self._output.wrote_stdout:
            return
        settled, skipped, total, remark = self._counts()
        elapsed = time.monotonic() - self._began

        def render() -> str:  # on the writer's thread, where the import delays no timeout
            from tqdm import tqdm

            return tqdm.format_meter(
                settled, total or 0, elapsed, width(2) - 1, unit="job", postfix=remark, initial=skipped
            )

        self._output.draw_bar(render)
        self._timer = self._loop.after(0.2, self._draw)
