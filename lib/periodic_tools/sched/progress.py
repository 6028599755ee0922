"""The progress bar, for a terminal."""

import os
import stat
import time

lazy from tqdm import tqdm

from periodic_tools.core.terminal import is_live, width
lazy from periodic_tools.core.jobs.console import Console
lazy from periodic_tools.core.jobs.runner import Runner
lazy from periodic_tools.sched.inputs import Input
lazy from periodic_tools.sched.tally import BatchTally


class ProgressBar:
    def __init__(self, console: Console, runner: Runner, input: Input, tally: BatchTally) -> None:
        self._console = console
        self._runner = runner
        self._input = input
        self._tally = tally
        self._began = time.monotonic()
        self._shown = False
        # What reads a pipe may print to the same terminal, at moments that we cannot know.
        self._piped = stat.S_ISFIFO(os.fstat(1).st_mode)
        self._timer = runner.loop.after(1, self._draw) if is_live(2) else None

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._shown:
            self._console.stderr.show_status(str)

    def _draw(self) -> None:
        if self._piped and self._console.stdout.used:
            self.close()
            return
        settled = self._tally.total
        skipped = self._tally.skipped
        total = self._input.taken + self._input.waiting if self._input.ended else 0
        elapsed = time.monotonic() - self._began
        remark = f"{self._runner.taken} running"
        if self._tally.failed:
            remark += f", {self._tally.failed} failed"

        def render() -> str:  # on the printer's thread, where the import delays no timeout
            return tqdm.format_meter(settled, total, elapsed, width(2) - 1, unit="job", postfix=remark, initial=skipped)

        if not self._console.stderr.backlog:
            self._shown = True
            self._console.stderr.show_status(render)
        self._timer = self._runner.loop.after(0.2, self._draw)
