"""Every way to run a job, behind one interface, so that each promise is written once.

A test writes the script `job`, and may write a second one, `other`, to run beside it. A way turns those and some
settings into a command line, and knows where that command keeps output and how it tells of success.
"""

import fcntl
import re
import shlex
import signal
from dataclasses import dataclass

import pytest
from sites import comes_true, eventually

# Each job notes its start, and notes it if any process of an earlier attempt is still alive.
PROLOGUE = """cd "$SITE"
exec 9>>busy
flock -n 9 || echo x >>overlaps
echo $$ >>started
"""
READY = "echo x >>ready"
UNTIL_GO = "until [ -e go ]; do sleep 0.05; done"
HOLD = f"{READY}; {UNTIL_GO}"
# Children in the job's process group, in a session of their own, and without a parent.
SPRAWL = f"""
sleep 300 &
setsid sh -c 'echo x >>left; exec sleep 300' &
(setsid sh -c 'echo x >>left; exec sleep 300' &)
until [ -e left ] && [ $(wc -l <left) = 2 ]; do sleep 0.02; done
rm left
{READY}
wait
"""


def write_job(site, code, shell="sh"):
    site.write("job", f"#!/bin/{shell}\n{PROLOGUE}{code}\n")


def job_is_alive(site):
    """Whether any process of the job is left: each one inherits the lock on `busy`."""
    with open(site.path / "busy") as busy:
        try:
            fcntl.flock(busy, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@dataclass
class Settings:
    timeout: str = ""
    retries: str = ""
    ok_status: str = ""
    later_status: str = ""
    # These two are for pp_cron, which otherwise runs the job once and exits, like the others.
    lasting: bool = False  # it runs until it is stopped
    repeating: bool = False  # it tries every second

    def given(self, names):
        """The values that are set, under one command's names for them."""
        values = {field: value for field, value in vars(self).items() if value and not isinstance(value, bool)}
        if self.retries:
            values["retry_delay"] = "0.01"
        return {names[field]: value for field, value in values.items()}

    def options(self, names):
        return [f"{name}={value}" for name, value in self.given(names).items()]


class Way:
    failure_status = 1
    timeout_status = 1

    def __init__(self, name, *options):
        self.name = name
        self.options = options

    def start(self, site, prefix=(), stalled=False, **settings):
        return site.start([*prefix, *self.command(site, Settings(**settings))], stalled=stalled)

    def command(self, site, settings):
        raise NotImplementedError

    def is_recorded(self, site):
        """Whether the job is on record as a success. This asks the command itself, by calling it again."""
        before = len(site.lines("started"))
        write_job(site, "")
        assert self.start(site).status() == 0
        return len(site.lines("started")) == before

    def output(self, site, call):
        return call.stdout.whole() + call.stderr.whole()

    def marks(self, site, call):
        """The words that the job printed as <word>."""
        return re.findall(r"<(\w+)>", self.output(site, call))

    def stop_statuses(self, number):
        """A calling shell leaves its loop only if the command dies of INT."""
        return {-number} if number == signal.SIGINT else {-number, 128 + number}

    def meet_running_job(self, site):
        """Call the command while the job runs, and return once it has had its chance to start it."""
        call = self.start(site)
        assert call.status() == 75
        return call


class LockWay(Way):
    failure_status = 3
    timeout_status = 124

    def command(self, site, settings):
        return ["pp_lock", *settings.options({"timeout": "--max-time"}), "state/lock", "./job"]


class EveryWay(Way):
    failure_status = 3

    def command(self, site, settings):
        return ["pp_every", *settings.options({"ok_status": "--ok-status"}), "run", "year", "state/marker", "./job"]


class PeriodicWay(Way):
    def command(self, site, settings):
        names = {
            "timeout": "declare -A PERIODIC_TIMEOUTS; PERIODIC_TIMEOUTS[10-job.sh]",
            "ok_status": "declare -A PERIODIC_OK_STATUS; PERIODIC_OK_STATUS[10-job.sh]",
            "later_status": "declare -A PERIODIC_LATER_STATUS; PERIODIC_LATER_STATUS[10-job.sh]",
            "retries": "PERIODIC_RETRIES",
            "retry_delay": "PERIODIC_RETRY_DELAY",
        }
        lines = [
            "PERIODIC_DIRS=(parts:year) PERIODIC_NICE=0",
            "PERIODIC_LOGDIR=state/log PERIODIC_TIMEDIR=state/times PERIODIC_LOCKFILE=state/lock",
            "PERIODIC_FAIL_TAIL=0 PERIODIC_ON_FAILURE='echo x >>\"$SITE/alarms\"'",
            *settings.options(names),
        ]
        site.write("conf", "\n".join(lines) + "\n")
        if not site.has("parts"):
            (site.path / "parts").mkdir()
            (site.path / "parts/10-job.sh").symlink_to("../job")
            if "-j2" in self.options:  # a part runs as a parallel one only if it has company
                site.write("parts/10-beside.sh", f"#!/bin/sh\n{'exec ./other' if site.has('other') else ''}\n")
        return ["periodic", *self.options, "conf"]

    def output(self, site, call):
        return super().output(site, call) if "--report" in self.options else site.text_of("state/log/*.log")


class SchedWay(Way):
    failure_status = 123
    timeout_status = 123

    def command(self, site, settings):
        names = {
            "timeout": "--job-timeout",
            "ok_status": "--ok-status",
            "retries": "--retries",
            "retry_delay": "--retry-delay",
        }
        site.write("ids", "other\njob\n" if site.has("other") else "job\n")
        return ["pp_sched", "-j2", "-a", "ids", "--resume=state/journal", *settings.options(names), *self.options]

    def stop_statuses(self, number):
        if number == signal.SIGINT:
            return {-number}
        if number in (signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM):
            return {84}
        return {83} if number == signal.SIGUSR1 else {84, -number, 128 + number}

    def meet_running_job(self, site):
        call = self.start(site)
        comes_true(lambda: call.has_ended() or call.stderr.so_far() or site.has("overlaps"), 1.5)  # it may wait
        return call


class CronWay(Way):
    def __init__(self, name, *options, keys=""):
        super().__init__(name, *options)
        self.keys = keys

    def command(self, site, settings):
        names = {field: field for field in [*vars(settings), "retry_delay"]}
        keys = shlex.join([*settings.options(names), "on_success=echo x >>succeeded", "on_failure=echo x >>alarms"])
        schedule = "@every 1s" if settings.repeating else "@reboot"
        tab = f"# pp_cron: name=job {self.keys} {keys}\n{schedule} exec ./job\n"
        if site.has("other"):
            tab = f"@reboot exec ./other\n{tab}"
        if site.text_of("tab") != tab:  # a running daemon would reload it
            site.write("tab", tab)
        return ["pp_cron", *self.options, *([] if settings.lasting else ["--until-done"]), "tab"]

    def is_recorded(self, site):
        return site.has("succeeded")

    def output(self, site, call):
        return site.text_of("state/log") if self.keys else super().output(site, call)

    def stop_statuses(self, number):
        return {0}

    def meet_running_job(self, site):
        call = self.start(site, repeating=True)
        eventually(lambda: "skip" in call.stderr.so_far() or site.has("overlaps"), "the run is skipped")
        return call


LOCK = LockWay("pp_lock")
EVERY = EveryWay("pp_every")
PERIODIC = PeriodicWay("periodic")
PERIODIC_PARALLEL = PeriodicWay("periodic-j", "-j2")
PERIODIC_REPORT = PeriodicWay("periodic-report", "--report")
PERIODIC_PARALLEL_REPORT = PeriodicWay("periodic-j-report", "-j2", "--report")
SCHED = SchedWay("pp_sched", "env", "./{}")
SCHED_CODE = SchedWay("pp_sched-c", "-c", '. "./$1"')
SCHED_ORDERED = SchedWay("pp_sched-k", "-k", "env", "./{}")
CRON = CronWay("pp_cron")
CRON_STATE = CronWay("pp_cron-state", "--state=state")
CRON_PASSTHROUGH = CronWay("pp_cron-passthrough", "--passthrough-logs")
CRON_LOG_FILE = CronWay("pp_cron-log_file", keys="log_file=state/log")

WRAPPERS = [LOCK, EVERY]
SUPERVISORS = [PERIODIC, SCHED, SCHED_CODE, CRON]
ALL = [*WRAPPERS, *SUPERVISORS]
RECORDING = [EVERY, *SUPERVISORS]
TIMING = [LOCK, *SUPERVISORS]


def each(*ways):
    return pytest.mark.parametrize("way", ways, ids=lambda way: way.name)
