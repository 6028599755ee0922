"""A job that was told to stop is never a success, nothing of it is left, and its lock lasts as long as it does."""

import re
import signal
import time

import pytest
from sites import OTHER_SIGNALS, RELOAD_SIGNALS, STOP_SIGNALS, eventually
from ways import (
    ALL,
    CRON,
    CRON_STATE,
    EVERY,
    HOLD,
    PERIODIC,
    PERIODIC_PARALLEL,
    READY,
    SCHED,
    SCHED_CODE,
    SPRAWL,
    UNTIL_GO,
    WRAPPERS,
    each,
    job_is_alive,
    write_job,
)

GRACE = 5


def each_way_with(numbers):
    cases = [(way, number) for way in ALL for number in numbers if not (way is CRON and number in RELOAD_SIGNALS)]
    names = [f"{way.name}-{signal.Signals(number).name}" for way, number in cases]
    return pytest.mark.parametrize(("way", "number"), cases, ids=names)


def start_and_signal(way, site, code, number, lasting=True, **settings):
    write_job(site, code)
    call = way.start(site, lasting=lasting, **settings)
    site.wait_for("ready")
    call.signal(number)
    return call


@each_way_with([*STOP_SIGNALS, *OTHER_SIGNALS])
def test_a_signal_ends_all_that_the_job_started(way, number, site):
    call = start_and_signal(way, site, SPRAWL, number)
    assert call.status() in way.stop_statuses(number)
    assert not job_is_alive(site)
    site.assert_nothing_runs()


@each(*ALL)
@pytest.mark.parametrize("number", [signal.SIGPIPE, signal.SIGXFSZ], ids=["SIGPIPE", "SIGXFSZ"])
def test_the_signals_that_python_ignores_orphan_nothing(way, number, site):
    call = start_and_signal(way, site, SPRAWL, number)
    call.signal(signal.SIGTERM)
    call.status()
    assert not job_is_alive(site)


@each_way_with(STOP_SIGNALS)
def test_a_stopped_job_that_exits_0_is_no_success(way, number, site):
    call = start_and_signal(way, site, f"trap 'echo x >>cleaned; exit 0' HUP INT QUIT TERM; {HOLD}", number)
    assert call.status() in ({-number} if way in WRAPPERS else way.stop_statuses(number))
    assert site.has("cleaned")
    assert not way.is_recorded(site)


@each(*WRAPPERS)
@pytest.mark.parametrize("name", ["ALRM", "XCPU", "PWR", "ABRT"])
def test_a_wrapper_takes_a_time_limit_or_a_watchdog_as_a_stop(way, name, site):
    number = signal.Signals[f"SIG{name}"]
    assert start_and_signal(way, site, f"trap 'exit 0' {name}; {HOLD}", number).status() == -number
    assert not way.is_recorded(site)


@each(*WRAPPERS, PERIODIC, SCHED, SCHED_CODE)
@pytest.mark.parametrize("store", ["files", "postgres"])
def test_the_lock_lasts_until_the_jobs_children_have_ended(way, store_url, site):
    site.environment["PERIODIC_STORE"] = store_url
    site.environment["PERIODIC_NAME"] = "test" if store_url else ""
    child = f"""(trap 'trap "" TERM; echo x >>cleaning; {UNTIL_GO}; exit' TERM; {HOLD}); :"""
    first = start_and_signal(way, site, child, signal.SIGTERM)
    site.wait_for("cleaning")
    way.meet_running_job(site)
    assert not site.has("overlaps")
    assert not first.has_ended()
    site.touch("go")
    assert first.status() in way.stop_statuses(signal.SIGTERM)


@each(*ALL)
def test_a_signal_that_the_caller_ignores_stays_ignored(way, site):
    code = f"sh -c 'kill -HUP $$' || exit; {HOLD}; echo x >>ended"
    call = start_and_signal(way, site, code, signal.SIGHUP, lasting=False, prefix=["nohup"])
    site.touch("go")
    assert call.status() == 0
    assert site.has("ended")


@each(*ALL)
def test_a_signal_that_comes_twice_at_once_keeps_the_grace(way, site):
    """As from timeout(1), which signals the command and then its process group."""
    code = f"""trap 'trap "" TERM; sleep 0.5; echo x >>cleaned; exit 1' TERM; {HOLD}"""
    call = start_and_signal(way, site, code, signal.SIGTERM)
    time.sleep(0.02)
    call.signal(signal.SIGTERM)
    call.status()
    assert site.has("cleaned")


@each(*WRAPPERS)
def test_a_wrapper_keeps_the_failure_of_a_stopped_command(way, site):
    assert start_and_signal(way, site, f"trap 'exit 7' TERM; {HOLD}", signal.SIGTERM).status() == 7


@each(*WRAPPERS)
def test_a_wrapper_waits_for_its_command_then_kills_what_is_left(way, site):
    code = f"""trap 'sleep {GRACE + 1}; echo x >>cleaned; exit 0' TERM
        (trap "" TERM; {READY}; exec sleep 300) & wait"""
    call = start_and_signal(way, site, code, signal.SIGTERM)
    assert call.status() == -signal.SIGTERM
    assert site.has("cleaned")
    assert not job_is_alive(site)


@each(*WRAPPERS)
def test_a_wrapper_only_passes_other_signals_on(way, site):
    call = start_and_signal(way, site, f"trap 'echo x >>heard' USR1; {HOLD}", signal.SIGUSR1)
    site.wait_for("heard")
    site.touch("go")
    assert call.status() == 0
    assert way.is_recorded(site) == (way is EVERY)


@pytest.mark.parametrize("number", RELOAD_SIGNALS, ids=lambda number: number.name)
def test_a_reload_stops_nothing(number, site):
    call = start_and_signal(CRON, site, HOLD, number, lasting=False)
    site.touch("go")
    assert call.status() == 0
    assert CRON.is_recorded(site)


@each(*ALL, CRON_STATE)
def test_after_kill_9_the_job_runs_on_alone_and_then_again(way, site):
    first = start_and_signal(way, site, f"{HOLD}; echo x >>ended", signal.SIGKILL, repeating=True)
    assert first.status() == -signal.SIGKILL
    second = way.meet_running_job(site)
    assert len(site.lines("started")) == 1
    site.touch("go")
    site.wait_for("ended")
    if second.has_ended():
        eventually(lambda: way.start(site).status() == 0, "the lock is free")
    site.wait_for("ended", 2)
    assert not site.has("overlaps")


@each(PERIODIC_PARALLEL, SCHED, SCHED_CODE)
def test_kill_9_does_not_repeat_a_job_that_had_finished(way, site):
    site.write("other", "#!/bin/sh\necho output; echo x >>finished\n")
    write_job(site, HOLD)
    first = way.start(site)
    site.wait_for("ready")
    site.wait_for("finished")
    eventually(lambda: site.text_of("state/times/per*beside*") or "other" in site.lines("state/journal"), "a record")
    first.signal(signal.SIGKILL)
    site.touch("go")
    eventually(lambda: way.start(site).status() == 0, "the lock is free")
    assert len(site.lines("finished")) == 1


def test_a_stop_in_the_middle_of_a_burst_names_every_job_that_it_keeps_from_starting(site):
    site.write("tab", "".join(f"# pp_cron: name=j{n}\n@every 5s echo j{n} >>started\n" for n in range(600)))
    call = site.start(["pp_cron", "tab"])
    site.wait_for("started")
    call.signal(signal.SIGTERM)
    assert call.status() == 0
    named = re.findall(r" (j\d+): .*stopped", call.stderr.whole())
    assert len(named) == len(set(named)) > 0
    assert len({*named, *site.lines("started")}) == 600


def test_two_live_daemons_on_one_file_both_run_it(site):
    write_job(site, HOLD)
    first = CRON.start(site)
    site.wait_for("ready")
    second = CRON.start(site)
    site.wait_for("ready", 2)
    site.touch("go")
    assert (first.status(), second.status()) == (0, 0)
