"""What a run tells its hooks, its monitors and people. core/alerts delivers it.

    how the run ended                     hook      ping          mail and notify
    ------------------------------------  --------  ------------  ---------------
    a part failed, or the run was cut     failure   its status    FAIL
    a part said "later", or was busy      none      none          none
    ok, but another part stands failed    none      1             none
    or overdue
    ok, but a folder is missing           none      1             FAIL
    ok                                    success   0             ok

A missed period turns any mail into a FAIL. Only the start hook
is waited for before a part. The rest is awaited once the locks are released.

A monitor that hears of a start and of no end raises the alarm. So it hears of no start if one
of its due parts may say "later".
"""

import os
lazy from collections.abc import Callable

from periodic_tools.core.alerts.channels import LARGEST_MAIL, PING_BODY, News, subject_line
from periodic_tools.core.alerts.courier import AlarmNote, AlarmNoteWithSpare, Courier
from periodic_tools.core.errors import Failure, without_passwords
from periodic_tools.core.jobs.pipes import Pipes
from periodic_tools.core.jobs.result import LATER, OK
from periodic_tools.core.jobs.spec import JobSpec, Rules
from periodic_tools.core.jobs.tail import cut_middle, last_lines
from periodic_tools.core.names import digest, new_run_id
from periodic_tools.core.store import open_store
from periodic_tools.core.system.loop import Callback, ignore
from periodic_tools.core.system.signals import shell_status
from periodic_tools.core.system.spawn import find_bash
from periodic_tools.periodic.output import IntoLog, LogPipes
from periodic_tools.periodic.survey import ALARMING_STATES, survey
lazy from periodic_tools.core.store.base import Store
lazy from periodic_tools.periodic.folders import Folder
lazy from periodic_tools.periodic.parts import Part
lazy from periodic_tools.periodic.plan import Plan
lazy from periodic_tools.periodic.tally import Tally
lazy from periodic_tools.periodic.workshop import PeriodicWorkshop

# The config's functions and variables come on stdin. Bash refuses the read-only ones, which does no harm.
_HOOK = 'source /proc/self/fd/0 2>/dev/null; exec </dev/null; eval "${}"'
_SENDER = "periodic"


class _Verdict:
    """How the run, or one folder's share of it, has ended."""

    def __init__(self, status: int, *, part_path: str = "", complaint: str = "", tail: bytes = b"") -> None:
        self.status = status
        self.part_path = part_path
        self.complaint = complaint  # empty unless this very run went wrong
        self.tail = tail


class PeriodicAlerts:
    def __init__(self, workshop: PeriodicWorkshop, plan: Plan | None, tally: Tally) -> None:
        """There is no plan if the tick failed before it had one."""
        self._workshop = workshop
        self._settings = workshop.settings
        self._log = workshop.log
        self._plan = plan
        self._tally = tally
        pipes = LogPipes(workshop.supervisor, self._log) if self._log.path else Pipes(workshop.supervisor)
        self._courier = Courier(workshop.supervisor, pipes, workshop.environment, self._complain)
        self._run_id = new_run_id()
        self._has_begun = False
        self._after_start_hook: list[Callback] | None = None  # None unless that hook is running
        self._open_folders: set[Folder] = set()  # they have begun, and their monitors have heard of no end
        self._is_finishing = False
        workshop.on_stop.append(self._stop)

    def before_part(self, part: Part, then: Callback) -> None:
        if part.folder in self._settings.pings and part.folder not in self._open_folders:
            self._open_folders.add(part.folder)
            self._ping_start(part.folder)
        if not self._has_begun:
            self._has_begun = True
            self._ping_start(None)
            self._after_start_hook = []
            self._hook("PERIODIC_ON_START", _Verdict(0, part_path=part.path), self._start_hook_ended)
        if self._after_start_hook is None:
            then()
        else:
            self._after_start_hook.append(then)

    def after_folder(self, folder: Folder) -> None:
        if folder in self._open_folders:
            self._open_folders.remove(folder)
            verdict = self._judge(folder)
            if verdict:
                self._ping(folder, verdict)

    def finish(self) -> None:
        """Tell how the run ended, and wait until all is delivered or has failed."""
        self._is_finishing = True
        if self._tally.trouble and not self._has_begun:
            self._open_folders.update(self._settings.pings)
        for folder in list(self._open_folders):
            self.after_folder(folder)
        if self._settings.hooks or self._settings.alerts.ping or self._settings.alerts.channels:
            verdict = self._judge(None)
            if verdict and (verdict.complaint or self._has_begun):
                self._ping(None, verdict)
                if verdict.complaint or not verdict.status:
                    self._hook("PERIODIC_ON_FAILURE" if verdict.complaint else "PERIODIC_ON_SUCCESS", verdict, ignore)
            self._announce(verdict)
        while self._courier.busy:
            self._workshop.loop.wait()

    def _judge(self, folder: Folder | None) -> _Verdict | None:
        """For one folder, or for the whole run. None if it is too early to say."""
        tally = self._tally
        endings = [ending for ending in tally.endings if folder in (None, ending.part.folder)]
        for ending in endings:
            if ending.result.alarming:
                path = ending.part.path
                complaint = f"{path} ({ending.result.reason})"
                return _Verdict(ending.result.alarm_status, part_path=path, complaint=complaint, tail=ending.tail)
        trouble = tally.trouble or self._workshop.stop
        if trouble:
            complaint = without_passwords(str(trouble))
            return _Verdict(shell_status(trouble.status), complaint=complaint)
        if tally.is_busy or any(ending.result.outcome == LATER for ending in endings):
            return None
        if folder and not endings:
            return None
        status = 0 if self._rest_is_well(folder) else 1
        return _Verdict(status, part_path=endings[-1].part.path if endings else "")

    def _rest_is_well(self, folder: Folder | None) -> bool:
        plan = self._plan
        assert plan
        if plan.inventory.missing and not folder:
            return False
        succeeded = {ending.part for ending in self._tally.endings if ending.result.outcome == OK}
        rest = [part for part in plan.parts if part not in succeeded and folder in (None, part.folder)]
        try:
            standings = self._workshop.ask(lambda: survey(plan, rest))
        except Failure as failure:
            self._workshop.screen.warn(str(failure))
            return False
        return not any(standing.state in ALARMING_STATES for standing in standings)

    def _announce(self, verdict: _Verdict | None) -> None:
        tally = self._tally
        remarks = [f"{part.path} {reason}" for part, reason in tally.missed]
        remarks += [f"{part.path} is no longer executable" for part in tally.disabled]
        if verdict and verdict.complaint:
            detail = verdict.complaint
        elif tally.missed:
            part, reason = tally.missed[0]
            detail = f"{part.path} ({reason})"
        elif tally.missing:
            detail = f"{tally.missing[0]} (the folder is missing)"
        elif verdict and not verdict.status:
            detail = remarks[0] if remarks else ""
        else:
            return
        alarming = bool(tally.missed or tally.missing or (verdict and verdict.complaint))
        subject = subject_line(_SENDER, alarming, detail)
        remarked = os.fsencode("".join(f"{remark}\n" for remark in remarks))
        tail = verdict.tail if verdict else b""
        top = b"".join(line + b"\n" for line in last_lines(tail, self._settings.fail_tail)) + remarked
        if alarming or remarks:
            top += os.fsencode(f"\nThe log, {self._log.path}:\n\n" if self._log.path else f"{subject}\n")
        culprits = [ending.part.path for ending in tally.failures]
        culprits += [part.path for part, _ in tally.missed]
        news = News(
            subject,
            alarming=alarming,
            body=top + self._log_excerpt(),
            tail=self._output(tail) + remarked,
            one_off=bool(tally.disabled),
            culprits=culprits + tally.missing,
        )
        self._courier.announce(_SENDER, self._settings.alerts, news, self._alarm_note())

    def _alarm_note(self) -> AlarmNote:
        """Its spare is among the logs."""
        clerk = self._workshop.clerk
        folders = "\0".join(f"{folder.path}:{folder.frequency_name}" for folder in self._settings.folders)
        spare = AlarmNote(clerk, lambda: open_store(None, self._settings.logdir), f".alerted.{digest(folders)}")
        return AlarmNoteWithSpare(clerk, self._store, self._plan.names.alert_note() if self._plan else "", spare)

    def _store(self) -> Store:
        if not self._plan:
            raise Failure("there is no store")
        return self._plan.store

    def _monitor(self, folder: Folder | None) -> tuple[str, str | None]:
        """Its sender and its URL. Each monitor has a lane of its own, so a slow one delays no other."""
        if folder:
            return folder.entry, self._settings.pings[folder]
        return _SENDER, self._settings.alerts.ping

    def _ping_start(self, folder: Folder | None) -> None:
        sender, url = self._monitor(folder)
        if url and not self._may_be_put_off(folder):
            self._courier.ping(sender, url, None, self._run_id)

    def _may_be_put_off(self, folder: Folder | None) -> bool:
        assert self._plan
        due = [part for part in self._plan.parts if not part.skip and folder in (None, part.folder)]
        return any(self._settings.rules_for(part.name, part.path).later_status for part in due)

    def _ping(self, folder: Folder | None, verdict: _Verdict) -> None:
        sender, url = self._monitor(folder)
        if url:
            output = self._output(verdict.tail) or os.fsencode(verdict.complaint)
            self._courier.ping(sender, url, verdict.status, self._run_id, output)

    def _hook(self, name: str, verdict: _Verdict, then: Callable[[bool], object]) -> None:
        if name not in self._settings.hooks:
            then(True)
            return
        environment = self._workshop.environment
        try:
            bash = find_bash(environment)
        except Failure as failure:
            self._complain(_SENDER, f"{name} failed: {failure}")
            then(False)
            return
        spec = JobSpec(
            name,
            [bash, "-c", _HOOK.format(name), name],
            environment,
            Rules().but(timeout=self._settings.hook_timeout),
            variables={
                b"PP_PART": os.fsencode(verdict.part_path),
                b"PP_STATUS": b"%d" % verdict.status,
                b"PP_LOG": os.fsencode(self._log.path),
            },
            placement=self._settings.config.placement(),
            stdin=self._settings.config.shell_state,
        )
        tail = self._output(verdict.tail) or os.fsencode(verdict.complaint)
        self._courier.hook(_SENDER, spec, tail, [IntoLog(self._log)] if self._log.path else [], then)

    def _start_hook_ended(self, succeeded: bool) -> None:
        waiting = self._after_start_hook or []
        self._after_start_hook = None
        for then in waiting:
            then()

    def _stop(self, why: Failure, grace: float) -> None:
        """A stop during the run is itself news, so the courier stays open for it."""
        if self._is_finishing and why.status < 0:
            self._courier.stop(str(why), grace)
        elif not self._is_finishing:
            for run in list(self._courier.hooks.runs):
                run.abort(str(why), grace)

    def _complain(self, sender: str, message: str) -> None:
        self._workshop.screen.warn(message if sender == _SENDER else f"{sender}: {message}")

    def _output(self, failed_tail: bytes) -> bytes:
        """The end of a failed part's output, or else of the log."""
        end = self._log_end()
        return failed_tail or (self._log.read(max(self._log.start, end - PING_BODY), end) if end else b"")

    def _log_excerpt(self) -> bytes:
        """This run's log, without its middle if it is huge."""
        end = self._log_end()
        if not end:
            return b""
        start = self._log.start
        head_end = start + LARGEST_MAIL // 2
        tail_start = max(head_end, end - LARGEST_MAIL // 2)
        return cut_middle(self._log.read(start, head_end), tail_start - head_end, self._log.read(tail_start, end))

    def _log_end(self) -> int:
        """A full disk is when an alert matters most, so the log need not be whole, or be there."""
        if not self._log.path:
            return 0
        try:
            self._log.flush()
        except Failure:
            pass
        return self._log.size()
