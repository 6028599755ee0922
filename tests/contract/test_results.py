"""What a job is given, and what its end means."""

import signal

import pytest
from sites import process_state
from ways import ALL, CRON, HOLD, PERIODIC, RECORDING, SUPERVISORS, each, write_job


@each(*RECORDING)
def test_a_success_is_recorded(way, site):
    write_job(site, "")
    assert way.start(site).status() == 0
    assert len(site.lines("started")) == 1
    assert way.is_recorded(site)
    site.assert_nothing_runs()


@each(*ALL)
def test_a_failure_is_told_and_not_recorded(way, site):
    write_job(site, "exit 3")
    assert way.start(site).status() == way.failure_status
    assert not way.is_recorded(site)


@each(*RECORDING)
def test_an_ok_status_is_a_success(way, site):
    write_job(site, "exit 24")
    assert way.start(site, ok_status="1,24").status() == 0
    assert way.is_recorded(site)
    assert not site.has("alarms")


@each(*RECORDING)
def test_other_statuses_keep_their_meaning_beside_ok_status(way, site):
    write_job(site, "exit 3")
    assert way.start(site, ok_status="1,24").status() == way.failure_status
    write_job(site, "exit 0")
    assert way.start(site, ok_status="1,24").status() == 0
    assert len(site.lines("started")) == 2


@each(*RECORDING)
def test_an_ok_status_does_not_excuse_a_stopped_job(way, site):
    write_job(site, f"trap 'exit 24' TERM; {HOLD}")
    call = way.start(site, ok_status="24", lasting=True)
    site.wait_for("ready")
    call.signal(signal.SIGTERM)
    assert call.status() in {24, *way.stop_statuses(signal.SIGTERM)}
    assert not way.is_recorded(site)


@each(PERIODIC, CRON)
def test_a_later_status_is_neither_done_nor_an_alarm(way, site):
    write_job(site, "exit 75")
    way.start(site, later_status="75", retries="2").status()
    assert len(site.lines("started")) == 1
    assert not site.has("alarms")
    assert not way.is_recorded(site)


@each(*SUPERVISORS)
@pytest.mark.parametrize("needed", [1, 3])
def test_attempts_are_numbered_and_make_one_success(way, needed, site):
    write_job(site, f'echo "$PP_ATTEMPT" >>attempts; [ $(wc -l <attempts) = {needed} ]')
    assert way.start(site, retries="3" if needed > 1 else "").status() == 0
    assert site.lines("attempts") == ["1", "2", "3"][:needed]
    assert not site.has("alarms")
    assert way.is_recorded(site)


@each(*SUPERVISORS)
def test_retries_run_out_and_make_one_failure(way, site):
    write_job(site, "exit 3")
    assert way.start(site, retries="2").status() == way.failure_status
    assert len(site.lines("started")) == 3
    assert len(site.lines("alarms")) == (1 if way in (PERIODIC, CRON) else 0)


@each(*ALL)
def test_a_daemon_lives_on_and_holds_up_nothing(way, site):
    write_job(site, "setsid sleep 300 9>&- & echo $! >daemon; exit 3")
    assert way.start(site).status() == way.failure_status
    write_job(site, "")
    assert way.start(site).status() == 0
    assert len(site.lines("started")) == 2
    assert process_state(site.lines("daemon")[0]) != "Z"


@each(*ALL)
def test_nothing_of_python_leaks_into_a_job(way, site):
    site.environment["ODD"] = "\udcff two\nlines"
    write_job(site, "cat /proc/self/status >status; cat /proc/self/environ >environ")
    assert way.start(site).status() == 0
    masks = dict(line.split(":\t") for line in site.lines("status") if line.startswith("Sig"))
    assert int(masks["SigIgn"], 16) & 0x7FFFFFFF == 0
    assert int(masks["SigBlk"], 16) == 0
    variables = site.text_of("environ").split("\0")
    assert "ODD=\udcff two\nlines" in variables
    assert not [variable for variable in variables if variable.startswith("LC_")]


def test_plain_pp_lock_adds_no_variable(site):
    plain = site.start(["env", "-0"])
    locked = site.start(["pp_lock", "state/lock", "env", "-0"])
    assert locked.status() == 0
    assert locked.stdout.whole() == plain.stdout.whole()
