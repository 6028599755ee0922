"""Running hooks and deliveries. They delay no job and change no result: a failure is only reported.

Each sender has a lane for each kind of alert. A lane runs its jobs one at a time and in order,
so a monitor hears of a start before its end. Only a few may wait in a lane; then the oldest
gives way. So a job that fails each second cannot pile up slow hooks.
"""

import os
import time
lazy from collections.abc import Callable, Sequence

from periodic_tools.core.alerts.channels import Channel, News, ping_job
from periodic_tools.core.calendar.duration import format_duration
from periodic_tools.core.errors import Failure, write_all
from periodic_tools.core.jobs.result import EXPIRED, OK, UNDISPATCHED, Result
from periodic_tools.core.jobs.runner import Owner, Run, Runner
from periodic_tools.core.jobs.tail import Tail
from periodic_tools.core.shortcuts import deque
from periodic_tools.core.system import procfs
from periodic_tools.core.system.builds import memory_file
from periodic_tools.core.system.loop import ignore
from periodic_tools.core.system.spawn import Environment, move_up
lazy from periodic_tools.core.alerts.settings import AlertSettings
lazy from periodic_tools.core.jobs.capture import Destination
lazy from periodic_tools.core.jobs.pipes import Pipes
lazy from periodic_tools.core.jobs.spec import JobSpec
lazy from periodic_tools.core.store.base import Store
lazy from periodic_tools.core.system.supervisor import Supervisor
lazy from periodic_tools.core.system.threads import Clerk

type LaneName = tuple[str, str]  # the sender, and the kind of alert


_MOST_WAITING = 8
_DELIVERIES_AT_ONCE = 16
_REMINDER = 86400


def _is_change(alarming: bool, told_at: float) -> bool:
    return abs(time.time() - told_at) >= _REMINDER if alarming else bool(told_at)


class AlarmNote:
    """For alert_on=change: the note that says when a failure was last told, and whose. Empty while all is well."""

    def __init__(self, clerk: Clerk, store: Callable[[], Store], name: str) -> None:
        """`store` is called on the clerk's thread, and may raise Failure."""
        self.clerk = clerk
        self._store = store
        self._name = name

    def is_change(self, news: News) -> bool:
        """Whether this is a new failure, a day's reminder or the recovery. If so, it counts as told."""
        when, *culprits = os.fsdecode(self._store().notes([self._name])[0]).split() or [""]
        told = int(when) if when.isdecimal() else 0
        change = _is_change(news.alarming, told) or not news.culprits.issubset(culprits)
        if change:
            line = " ".join([str(int(time.time())), *sorted(news.culprits)]) + "\n"
            self._store().replace_note(self._name, line.encode() if news.alarming else b"")
        return change

    def undo(self, alarming: bool) -> None:
        """No one heard, so the next such result is a change again."""
        self._store().replace_note(self._name, b"" if alarming else b"1\n")


class AlarmNoteWithSpare(AlarmNote):
    """For a command that exits: while its store is what fails, only a note elsewhere can remember that it has told."""

    def __init__(self, clerk: Clerk, store: Callable[[], Store], name: str, spare: AlarmNote) -> None:
        super().__init__(clerk, store, name)
        self._spare = spare

    def is_change(self, news: News) -> bool:
        try:
            change = super().is_change(news)
        except Failure:
            return self._spare.is_change(news)
        store_is_back = not news.alarming and self._spare.is_change(news)
        return change or store_is_back

    def undo(self, alarming: bool) -> None:
        self._spare.undo(alarming)
        super().undo(alarming)


class _Errand(Owner):
    """One hook or delivery."""

    def __init__(self, spec: JobSpec, runner: Runner, then: Callable[[bool], object]) -> None:
        self.spec = spec
        self.runner = runner
        self.then = then  # gets whether it succeeded
        self.on_result: Callable[[Result], object] = ignore

    def complaint(self, result: Result) -> str:
        raise NotImplementedError

    def show(self, result: Result) -> None:
        self.on_result(result)


class _Delivery(_Errand):
    def __init__(self, spec: JobSpec, runner: Runner, then: Callable[[bool], object], channel: Channel) -> None:
        super().__init__(spec, runner, then)
        self._channel = channel
        self._said = Tail(300)

    def destinations(self) -> Sequence[Destination]:
        return [self._said]

    def complaint(self, result: Result) -> str:
        said = os.fsdecode(self._said.end(300)).strip()
        return f"cannot {self.spec.name}: {self._channel.explain(result.reason, said)}"


class _Hook(_Errand):
    def __init__(
        self, spec: JobSpec, runner: Runner, then: Callable[[bool], object], tail: bytes, output: Sequence[Destination]
    ) -> None:
        super().__init__(spec, runner, then)
        self._tail = tail
        self._output = output
        self._fd: int | None = None

    def destinations(self) -> Sequence[Destination]:
        return self._output

    def before_start(self, run: Run) -> Sequence[int]:
        """PP_OUTPUT is a file in memory, so a hook has it on a read-only or full disk too."""
        if self._fd is None:
            self._fd = move_up(memory_file("output"))
            write_all(self._fd, self._tail)
        is_other_user = self.spec.placement and self.spec.placement.account
        folder = "/proc/self" if is_other_user else procfs.own_folder()
        self.spec.variables[b"PP_OUTPUT"] = f"{folder}/fd/{self._fd}".encode()
        return [self._fd] if is_other_user else []

    def release(self) -> None:
        if self._fd is not None:
            os.close(self._fd)

    def complaint(self, result: Result) -> str:
        if result.outcome == EXPIRED:
            return f"{self.spec.name} was cut off; its limit is {format_duration(self.spec.rules.timeout)}"
        return f"{self.spec.name} failed: {result.reason}"


class Courier:
    def __init__(
        self, supervisor: Supervisor, pipes: Pipes, environment: Environment, complain: Callable[[str, str], object]
    ) -> None:
        """`complain` gets the sender and a message. `environment` is for deliveries."""
        self.hooks = Runner(supervisor, pipes)
        self.deliveries = Runner(supervisor, pipes, _DELIVERIES_AT_ONCE)
        self._environment = environment
        self._complain = complain
        self._lanes: dict[LaneName, deque[_Errand]] = {}  # the first in each is with its runner
        self._undecided = 0
        self._told_at: dict[str, float] = {}  # what the notes say, for when their store is away

    @property
    def busy(self) -> bool:
        return bool(self._lanes or self._undecided)

    def hook(
        self,
        sender: str,
        spec: JobSpec,
        tail: bytes,
        output: Sequence[Destination],
        then: Callable[[bool], object] = ignore,
    ) -> None:
        """The spec's name is what the user calls the hook. It finds `tail` in the file PP_OUTPUT."""
        self._queue((sender, "hook"), _Hook(spec, self.hooks, then, tail, output))

    def ping(self, sender: str, url: str, status: int | None, run_id: str, output: bytes = b"") -> None:
        """With no status, it tells of a start."""
        spec = ping_job(url, status, run_id, output, self._environment)
        self._queue((sender, "ping"), _Delivery(spec, self.deliveries, ignore, Channel()))

    def announce(self, sender: str, settings: AlertSettings, news: News, note: AlarmNote) -> None:
        """Through every channel that is set, if alert_on says so."""

        def decided(tell: bool) -> None:
            self._undecided -= 1
            if tell or news.one_off:
                self._told_at[sender] = time.time() if news.alarming else 0
                self._tell(sender, settings, news, undo)

        def decide_from_memory(failure: Failure) -> None:
            decided(_is_change(news.alarming, self._told_at.get(sender, 0)))

        def undo() -> None:
            self._told_at[sender] = 0 if news.alarming else 1
            note.clerk.ask(lambda: note.undo(news.alarming), ignore, ignore)

        if not settings.channels:
            return
        if settings.alert_on == "change":
            self._undecided += 1
            note.clerk.ask(lambda: note.is_change(news), decided, decide_from_memory)
        elif news.alarming or news.one_off or (settings.alert_on == "always" and not news.routine):
            self._tell(sender, settings, news, ignore)

    def stop(self, reason: str, grace: float | None = None) -> None:
        self.hooks.stop(reason, grace=grace)
        self.deliveries.stop(reason, grace=grace)

    def _tell(self, sender: str, settings: AlertSettings, news: News, if_unheard: Callable[[], object]) -> None:
        def delivered(succeeded: bool) -> None:
            answers.append(succeeded)
            if len(answers) == len(deliveries) and not any(answers):
                if_unheard()

        answers: list[bool] = []
        deliveries: list[_Delivery] = []
        for channel in settings.channels:
            try:
                specs = channel.jobs(settings.texts, news, self._environment)
            except Failure as failure:
                self._complain(sender, str(failure))
                continue
            deliveries += [_Delivery(spec, self.deliveries, delivered, channel) for spec in specs]
        for delivery in deliveries:
            self._queue((sender, delivery.spec.name), delivery)

    def _queue(self, name: LaneName, errand: _Errand) -> None:
        lane = self._lanes.setdefault(name, deque())
        lane.append(errand)
        if len(lane) == 1:
            self._start(name)
        elif len(lane) > _MOST_WAITING + 1:
            dropped = lane[1]
            del lane[1]
            self._complain(name[0], f"{dropped.spec.name}: dropped one, since {_MOST_WAITING} more are waiting")
            dropped.then(False)

    def _start(self, name: LaneName) -> None:
        errand = self._lanes[name][0]
        errand.on_result = lambda result: self._ended(name, result)
        errand.runner.submit(errand.spec, errand)

    def _ended(self, name: LaneName, result: Result) -> None:
        errand = self._lanes[name].popleft()
        if self._lanes[name]:
            self._start(name)
        else:
            del self._lanes[name]
        if result.outcome == UNDISPATCHED:
            result.reason = "we stopped before its turn"
        if result.outcome != OK:
            self._complain(name[0], errand.complaint(result))
        errand.then(result.outcome == OK)
