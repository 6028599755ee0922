"""A timeout ends a job that overran, with all that it started, and no other job."""

import signal
import time

from sites import eventually, process_state
from ways import HOLD, READY, SPRAWL, SUPERVISORS, TIMING, each, job_is_alive, write_job

TIMEOUT = 2  # long enough for a job to get ready on a busy machine


def freeze(call):
    call.signal(signal.SIGSTOP)
    eventually(lambda: process_state(call.process.pid) == "T", "the supervisor is stopped")


@each(*TIMING)
def test_a_timeout_leaves_nothing_and_keeps_the_output_so_far(way, site):
    write_job(site, f"echo '<partial>'; (trap '' TERM; exec sleep 300) & {SPRAWL}")
    call = way.start(site, timeout=TIMEOUT)
    assert call.status() == way.timeout_status
    assert site.has("ready")
    assert not job_is_alive(site)
    assert "partial" in way.marks(site, call)
    site.assert_nothing_runs()


@each(*TIMING)
def test_a_job_that_answers_its_timeout_with_0_is_no_success(way, site):
    write_job(site, f"trap 'echo x >>cleaned; exit 0' TERM; {HOLD}")
    assert way.start(site, timeout=TIMEOUT).status() == way.timeout_status
    assert site.has("cleaned")
    assert not way.is_recorded(site)


@each(*TIMING)
def test_a_frozen_job_is_woken_to_hear_its_timeout(way, site):
    write_job(site, "trap 'echo x >>cleaned; exit 1' TERM; sh -c 'kill -STOP $PPID'; sleep 300")
    assert way.start(site, timeout=TIMEOUT).status() == way.timeout_status
    assert site.has("cleaned")


@each(*SUPERVISORS)
def test_each_attempt_has_the_whole_timeout_and_meets_no_earlier_one(way, site):
    write_job(site, f"if [ ! -e ready ]; then {SPRAWL} fi; sleep 0.2")
    assert way.start(site, timeout=TIMEOUT, retries="1").status() == 0
    assert len(site.lines("started")) == 2
    assert not site.has("overlaps")


@each(*TIMING)
def test_a_job_that_ended_in_time_under_a_stopped_supervisor_is_a_success(way, site):
    write_job(site, HOLD)
    call = way.start(site, timeout=TIMEOUT)
    site.wait_for("ready")
    freeze(call)
    site.touch("go")
    eventually(lambda: not job_is_alive(site), "the job has ended")
    time.sleep(TIMEOUT)  # past the deadline
    call.signal(signal.SIGCONT)
    assert call.status() == 0
    assert len(site.lines("started")) == 1


@each(*TIMING)
def test_a_job_that_overran_under_a_stopped_supervisor_is_ended(way, site):
    write_job(site, f"{READY}; sleep 300")
    call = way.start(site, timeout=TIMEOUT)
    site.wait_for("ready")
    freeze(call)
    time.sleep(TIMEOUT)  # past the deadline
    call.signal(signal.SIGCONT)
    assert call.status() == way.timeout_status
    assert not job_is_alive(site)
