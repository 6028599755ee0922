"""After kill -9 of a command, its jobs run on: their output is kept, their timeouts hold, and so do their locks."""

import os
import re
import signal
import time
from pathlib import Path

import pytest
import ways
from sites import AS_STRANGER, COMMANDS_FROM, eventually, needs_mounts, needs_root, process_state
from ways import HOLD, READY, SPRAWL, SUPERVISORS, TIMING, UNTIL_GO, each, job_is_alive, write_job

TIMEOUT = 2
LOGGING = [ways.PERIODIC, ways.PERIODIC_PARALLEL, ways.PERIODIC_REPORT]
CHATTY = f"{HOLD}; echo '<1>' >/dev/stderr; echo '<2>'; seq 100000; echo '<3>'; echo x >>ended"
STUBBORN = f"trap 'echo x >>heard' TERM; {READY}; while :; do sleep 0.05; done"

BUG = """
import os, runpy, sys, time
from periodic_tools.core.jobs.runner import Run

def try_to_start(run, really=Run._try_to_start):
    really(run)
    while not os.path.exists("break"):
        time.sleep(0.01)
    raise RuntimeError("a bug")

Run._try_to_start = try_to_start
os.dup2(os.open("complaint", os.O_WRONLY | os.O_CREAT), 2)
sys.argv = sys.argv[1:]
runpy.run_path(os.path.join(os.path.dirname(sys.executable), sys.argv[0]), run_name="__main__")
"""


def heirs(site):
    return [pid for pid, line in site.survivors().items() if b"pp-heir" in line]


def descriptors_in_flight(pid):
    """Those that wait in the process's sockets."""
    facts = [file.read_text() for file in Path(f"/proc/{pid}/fdinfo").iterdir()]
    return sum(int(count) for fact in facts for count in re.findall(r"scm_fds:\s*(\d+)", fact))


def inherited_pipes(site):
    """Apart from the heirs' standard streams. None if one of them has just left."""
    try:
        files = [file for pid in heirs(site) for file in Path(f"/proc/{pid}/fd").iterdir() if int(file.name) > 2]
        return sum(os.readlink(file).startswith("pipe:") for file in files)
    except FileNotFoundError, ProcessLookupError:
        return None


def kill(call):
    call.signal(signal.SIGKILL)
    assert call.status() == -signal.SIGKILL


def await_timekeeper(site):
    eventually(lambda: any(b"timekeeper" in line for line in site.survivors().values()), "there is a timekeeper")
    time.sleep(0.1)  # the note follows at once


def start_and_kill(way, site, code, **settings):
    write_job(site, code)
    call = way.start(site, **settings)
    site.wait_for("ready")
    if settings.get("timeout"):
        await_timekeeper(site)
    kill(call)
    return call


@each(*LOGGING)
def test_a_parts_output_still_reaches_the_log(way, site):
    start_and_kill(way, site, f"echo '<0>'; {CHATTY}")
    site.touch("go")
    site.wait_for("ended")
    site.assert_nothing_runs()
    eventually(lambda: "<3>" in site.text_of("state/log/*"), "the cats have ended")  # they lack our environment
    assert [site.text_of("state/log/*").count(f"<{number}>") for number in "0123"] == [1, 1, 1, 1]


@each(ways.SCHED, ways.SCHED_CODE, ways.SCHED_ORDERED, ways.CRON, ways.CRON_PASSTHROUGH, ways.CRON_LOG_FILE)
def test_a_jobs_output_goes_to_stderr_and_stdout_ends_at_once(way, site):
    call = start_and_kill(way, site, CHATTY)
    assert call.stdout.whole() == ""
    site.touch("go")
    assert [call.stderr.whole().count(f"<{number}>") for number in "123"] == [1, 1, 1]
    assert site.has("ended")
    site.assert_nothing_runs()


def test_every_one_of_many_jobs_is_still_heard(site):
    site.write("job", f'#!/bin/sh\n{READY}; flock -s gate true; echo "<$1>"; echo "[$1]" >&2\n')
    gate = site.start(["flock", "gate", "sh", "-c", f"echo x >shut; {UNTIL_GO}"])
    site.wait_for("shut")
    call = site.start(["pp_sched", "-j40", "./job", ":::", *map(str, range(40))])
    site.wait_for("ready", 40)
    kill(call)
    site.touch("go")
    assert gate.status() == 0
    assert sorted(call.stderr.whole().split()) == sorted(f"{a}{n}{b}" for n in range(40) for a, b in ("<>", "[]"))


def test_the_side_files_of_many_parts_join_the_log_once(site):
    for number in range(12):
        site.write(f"d/10-{number}.sh", f"#!/bin/sh\necho '<a{number}>'; {HOLD}; echo '<b{number}>'\n")
    site.write("conf", "PERIODIC_DIRS=(d) PERIODIC_LOGDIR=log PERIODIC_TIMEDIR=state PERIODIC_LOCKFILE=lock\n")
    call = site.start(["periodic", "-j12", "conf"])
    eventually(lambda: site.text_of("log/*").count("<a") == 12, "all is in the side files")
    kill(call)
    site.touch("go")
    eventually(lambda: site.text_of("log/*.log").count("<b") == 12, "all is in the log")
    assert [line[1] for line in site.text_of("log/*").splitlines() if line[0] == "<"] == ["a"] * 12 + ["b"] * 12
    assert len(list(site.path.glob("log/*"))) == 1


@each(*TIMING)
def test_the_timeout_still_ends_all_that_the_job_started(way, site):
    began = time.monotonic()
    start_and_kill(way, site, f"trap 'echo x >>cleaned; exit' TERM; {SPRAWL}", timeout=TIMEOUT)
    eventually(lambda: not job_is_alive(site), "the job is ended")
    assert time.monotonic() - began > TIMEOUT
    assert site.has("cleaned")
    site.assert_nothing_runs()


@each(*TIMING)
def test_the_daemon_of_a_job_that_ends_in_time_lives_on(way, site):
    start_and_kill(way, site, f"setsid sleep 300 >/dev/null 2>&1 & {HOLD}", timeout=TIMEOUT + 1)
    site.touch("go")
    eventually(lambda: list(site.survivors().values()) == [b"sleep 300 "], "only the daemon is left")


@pytest.mark.parametrize("how", [["./job"], ["-c", ". ./job"]], ids=["program", "code"])
def test_a_batchs_timeout_still_ends_its_jobs(how, site):
    write_job(site, f"[ $1 = first ] && exec sleep {TIMEOUT}; {SPRAWL}")
    began = time.monotonic()
    call = site.start(["pp_sched", "-j1", f"--timeout={2 * TIMEOUT}", *how, ":::", "first", "second"])
    site.wait_for("ready")
    time.sleep(0.1)  # the note follows the start at once
    kill(call)
    eventually(lambda: not job_is_alive(site), "the job is ended")
    assert time.monotonic() - began > 2 * TIMEOUT
    site.assert_nothing_runs()


def test_a_batchs_timeout_still_ends_its_callback(site):
    write_job(site, HOLD)
    call = site.start(["pp_sched", f"--timeout={2 * TIMEOUT}", "--on-done=./job", "true", ":::", "a"])
    site.wait_for("ready")
    time.sleep(0.1)  # the note follows the start at once
    kill(call)
    eventually(lambda: not job_is_alive(site), "the callback is ended")


def test_a_job_with_two_deadlines_gets_one_term(site):
    write_job(site, STUBBORN)
    call = site.start(["pp_sched", f"--job-timeout={TIMEOUT}", f"--timeout={TIMEOUT + 2}", "./job", ":::", "a"])
    site.wait_for("ready")
    await_timekeeper(site)
    kill(call)
    eventually(lambda: not job_is_alive(site), "the job is killed")
    assert len(site.lines("heard")) == 1


@each(*TIMING)
def test_a_job_that_has_timed_out_gets_no_second_term(way, site):
    write_job(site, STUBBORN)
    call = way.start(site, timeout=TIMEOUT)
    site.wait_for("heard")
    time.sleep(0.1)  # the note follows at once
    kill(call)
    eventually(lambda: not job_is_alive(site), "the job is killed")
    assert len(site.lines("heard")) == 1


def test_heirs_that_someone_killed_are_replaced(site):
    write_job(site, f"[ $1 = last ] || {{ until [ -e next ]; do sleep 0.02; done; exit; }}; {CHATTY}; sleep 300")
    call = site.start(["pp_sched", "-j1", "--job-timeout=5", "./job", ":::", *"abcdefgh", "last"])
    eventually(lambda: len(heirs(site)) == 2, "the pipes and the timeout have heirs")
    for pid in heirs(site):
        os.kill(pid, signal.SIGKILL)
    eventually(lambda: not heirs(site), "they have died")
    site.touch("next")
    site.wait_for("ready")
    await_timekeeper(site)
    kill(call)
    site.touch("go")
    assert "<3>" in call.stderr.whole()
    site.assert_nothing_runs()


def test_time_for_which_the_job_was_held_back_does_not_count(site):
    write_job(site, f"{READY}; seq -f %099.0f 70000; sleep 0.3; echo x >>ended; sleep 300")
    call = ways.SCHED.start(site, timeout=TIMEOUT + 1, stalled=True)
    site.wait_for("ready")
    time.sleep(TIMEOUT + 1.5)  # past the deadline
    kill(call)
    eventually(lambda: not job_is_alive(site), "the job is ended")
    assert site.has("ended")


@each(*ways.WRAPPERS)
def test_what_a_wrappers_stopped_command_left_is_still_killed_after_its_grace(way, site):
    write_job(site, f"(trap '' TERM; {READY}; exec sleep 300) & wait")
    call = way.start(site)
    site.wait_for("ready")
    call.signal(signal.SIGTERM)
    await_timekeeper(site)
    kill(call)
    eventually(lambda: not job_is_alive(site), "the rest is killed")


def test_a_job_that_may_finish_after_a_stop_is_still_ended_after_its_grace(site):
    write_job(site, HOLD)
    call = ways.CronWay("pp_cron", "--grace=2", "--on-stop=finish").start(site, lasting=True, timeout="1h")
    site.wait_for("ready")
    call.signal(signal.SIGTERM)
    eventually(lambda: "stopping" in call.stderr.so_far(), "it has heard")
    await_timekeeper(site)
    kill(call)
    eventually(lambda: not job_is_alive(site), "the job is ended")


def test_a_job_goes_on_if_the_reader_of_its_output_has_gone_too(site):
    write_job(site, f"{HOLD}; seq 200000 && echo x >>ended")
    code = "{ pp_sched ./job ::: 1 & echo $! >supervisor; } 2>&1 | true"
    assert site.start(["sh", "-c", code]).status() == 0
    site.wait_for("ready")
    assert site.start(["sh", "-c", "kill -KILL $(cat supervisor)"]).status() == 0
    eventually(lambda: process_state(site.lines("supervisor")[0]) == "Z", "it has died")
    site.touch("go")
    site.wait_for("ended")


def test_the_shell_library_ends_no_job_that_the_users_callback_is_to_end(site):
    script = f""". pp_sched.sh; job() {{ {HOLD}; echo x >>ended; }}
        DO_JOB_CB=job JOB_TERM_CB=: SCHED_MAX_JOBS=1 SCHED_JOB_TIMEOUT_S={TIMEOUT}; schedule_jobs a & wait"""
    site.start(["bash", "-c", script])
    site.wait_for("ready")
    time.sleep(0.2)
    (engine,) = [pid for pid, line in site.survivors().items() if b"--serve-shell" in line]
    os.kill(engine, signal.SIGKILL)
    time.sleep(TIMEOUT + 0.5)  # past the deadline
    site.touch("go")
    site.wait_for("ended")


@needs_mounts
def test_no_heir_wakes_while_we_live_where_sh_is_bash_and_obeys_tmout(site):
    site.environment["TMOUT"] = "0.2"
    write_job(site, "for n in $(seq 30); do echo $n; sleep 0.03; done")
    as_bash = 'mount --bind /bin/bash "$(realpath /bin/sh)" && exec "$@"'
    call = ways.SCHED.start(site, prefix=["unshare", "-m", "sh", "-c", as_bash, "sh"])
    assert call.status() == 0
    assert call.stdout.whole().split() == list(map(str, range(1, 31)))


@pytest.mark.parametrize("change", ["chmod 666", pytest.param("chown nobody", marks=needs_root)])
def test_a_pipe_that_a_job_opened_to_others_goes_to_no_other_job(change, site):
    site.write("job", f"#!/bin/sh\nstat -Lc '%u %a' /dev/stdout /dev/stderr; {change} /dev/stdout /dev/stderr\n")
    call = site.start(["pp_sched", "-j1", "env", ":::", *["./job"] * 12])
    assert call.status() == 0
    assert call.stdout.whole() == f"{os.geteuid()} 600\n" * 24


@each(ways.PERIODIC, ways.SCHED, ways.SCHED_CODE, ways.CronWay("pp_cron", "--grace=3"))
def test_a_job_that_ignores_a_stop_is_still_killed_after_its_grace(way, site):
    """As under `timeout -k`, or any service manager that is less patient than we are."""
    write_job(site, STUBBORN)
    call = way.start(site, lasting=True)
    site.wait_for("ready")
    call.signal(signal.SIGTERM)
    site.wait_for("heard")
    kill(call)
    eventually(lambda: not job_is_alive(site), "the job is killed")
    assert len(site.lines("heard")) == 1
    site.assert_nothing_runs()


@each(*SUPERVISORS)
def test_a_job_that_ctrl_z_stopped_goes_on(way, site):
    """The kernel drops TSTP unless a parent in the same session could wake us, hence the shell."""
    write_job(site, f"{HOLD}; echo x >>ended")
    way.start(site, prefix=["bash", "-c", 'set -m; "$@" & echo $! >supervisor; exec sleep 300', "bash"])
    site.wait_for("ready")
    site.wait_for("supervisor")
    supervisor, job = site.lines("supervisor")[0], site.lines("started")[0]
    assert site.start(["sh", "-c", f"kill -TSTP {supervisor}"]).status() == 0
    eventually(lambda: process_state(supervisor) == "T" and process_state(job) != "S", "both are stopped")
    assert site.start(["sh", "-c", f"kill -KILL {supervisor}"]).status() == 0
    site.touch("go")
    site.wait_for("ended")


@pytest.mark.parametrize("is_mended", [False, True], ids=["still-broken", "mended"])
def test_a_run_whose_lock_file_could_not_be_made_keeps_the_next_daemon_out(is_mended, site):
    site.touch("state/locks")  # where the folder should be
    # An older process that has the lock's file open, as any other pp_cron may, is not its holder.
    spare_lock = "$(find /proc/$(head -n 1 started)/fd -lname '*pp-lock*')"
    site.start(["sh", "-c", f"until [ -e ready ]; do sleep 0.02; done; exec 7<{spare_lock}; echo x >seen; {UNTIL_GO}"])
    start_and_kill(ways.CRON_STATE, site, f"{HOLD}; echo x >>ended", repeating=True)
    site.wait_for("seen")
    if is_mended:
        (site.path / "state/locks").unlink()
    assert site.start(["pp_cron", "--state=state", "--run", "job", "tab"]).status(5) == 75
    second = ways.CRON_STATE.meet_running_job(site)
    assert f"pid {site.lines('started')[0]} " in second.stderr.so_far()
    site.touch("go")
    site.wait_for("ended", 2)
    assert not site.has("overlaps")


@needs_root
def test_no_pipe_goes_from_one_users_job_to_anothers(site):
    line = "{0}-59/2 * * * * * * {1} stat -Lc '{1} %i' /proc/self/fd/1\n"
    site.write("tab", line.format(0, "nobody") + line.format(1, "root"))
    call = site.start(["pp_cron", "--system", "--passthrough-logs", "tab"])
    eventually(lambda: call.stdout.so_far().count("\n") >= 6, "each has run three times")
    uses = {tuple(line.split()) for line in call.stdout.so_far().splitlines()[:6]}
    assert len({pipe for _, pipe in uses}) == len(uses) == 6


def test_a_process_that_an_earlier_job_left_cannot_read_a_later_jobs_output(site):
    site.write("first", "#!/bin/sh\nexec 7</proc/$$/fd/1 8</proc/$$/fd/2 >&- 2>&-\nsleep 300 &\necho $! >left\n")
    held = '"/proc/$(cat left)/fd/$n"'
    site.write("later", f"#!/bin/bash\nfor n in 7 8; do [[ {held} -ef /dev/fd/1 ]] && exit 1; done; echo apart\n")
    call = site.start(["pp_sched", "-j1", "env", ":::", "./first", *["./later"] * 6])
    assert call.status() == 0
    assert call.stdout.whole() == "apart\n" * 6


def test_a_long_job_is_still_heard_after_many_short_ones(site):
    site.write("long", f"#!/bin/sh\n{HOLD}; seq 20000\n")
    site.write("last", f"#!/bin/sh\n{HOLD}\n")
    call = site.start(["pp_sched", "-j2", "env", ":::", "./long", *["true"] * 100, "./last"])
    site.wait_for("ready", 2)
    (heir,) = heirs(site)
    assert descriptors_in_flight(heir) <= 32
    eventually(lambda: descriptors_in_flight(heir) == 4, "only the open pipes are posted")
    kill(call)
    site.touch("go")
    assert call.stderr.whole().split() == list(map(str, range(1, 20001)))


def test_a_long_job_keeps_no_pipe_of_a_finished_one_open(site):
    site.write("long", f"#!/bin/sh\n{HOLD}; echo heard\n")
    site.write("short", f"#!/bin/sh\n{READY}; exec flock -s gate true\n")
    site.start(["flock", "gate", "sh", "-c", "echo x >shut; until [ -e open ]; do sleep 0.02; done"])
    site.wait_for("shut")
    call = site.start(["pp_sched", "-j40", "env", ":::", *["./long", *["./short"] * 19] * 2])
    site.wait_for("ready", 40)
    site.touch("open")
    eventually(lambda: inherited_pipes(site) == 4, "the heirs hold only the long jobs' pipes")
    kill(call)
    site.touch("go")
    assert call.stderr.whole() == "heard\n" * 2


def test_an_idle_daemon_keeps_one_heir_and_no_pipe(site):
    site.write("tab", f"@reboot {HOLD}\n" * 40)
    call = site.start(["pp_cron", "tab"])
    site.wait_for("ready", 40)
    assert len(heirs(site)) > 1
    assert sum(map(descriptors_in_flight, heirs(site))) <= 32
    site.touch("go")
    eventually(lambda: len(site.survivors()) == 2, "the daemon and one heir are left")
    (heir,) = heirs(site)
    eventually(lambda: descriptors_in_flight(heir) == 0, "the mailbox is empty")
    assert not call.has_ended()


@needs_mounts
def test_jobs_run_where_the_kernel_lets_us_post_no_more(site):
    """Another program of the same user has more descriptors in flight than our limit allows."""
    hoard = "import socket, time; a, b = socket.socketpair(); socket.send_fds(a, [b'.'], [0] * 100)"
    site.give_to_stranger()
    site.start(
        [*AS_STRANGER, f"{COMMANDS_FROM}/python", "-c", f"{hoard}; open('full', 'w').write('x'); time.sleep(99)"]
    )
    site.wait_for("full")
    call = site.start([*AS_STRANGER, "prlimit", "--nofile=64", "pp_sched", "-k", "echo", ":::", *"abcdef"])
    assert call.status() == 0
    assert call.stdout.whole().split() == list("abcdef")


@each(*SUPERVISORS, ways.CronWay("pp_cron-run", "--run=job"))
def test_no_job_and_no_heir_outlives_an_error_of_our_own(way, site):
    """The heirs are stopped, so one that is not dismissed cannot leave by itself."""
    write_job(site, HOLD)
    prefix = [f"{COMMANDS_FROM}/python", "-c", BUG]
    call = way.start(site, prefix=prefix, timeout="1h", lasting=True)
    site.wait_for("ready")
    eventually(lambda: len(heirs(site)) == 2, "the pipes and the timeout have heirs")
    for pid in heirs(site):
        os.kill(pid, signal.SIGSTOP)
    site.touch("break")
    assert call.status() == 1
    assert "a bug" in site.text_of("complaint")
    assert not heirs(site)
    assert not job_is_alive(site)
    site.assert_nothing_runs()
