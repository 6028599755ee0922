"""No output is lost, however a job writes it and however slowly it is read."""

import signal
import time

import pytest
import ways
from sites import comes_true, eventually
from ways import HOLD, READY, Settings, each, job_is_alive, write_job

LOGGING = [ways.PERIODIC, ways.PERIODIC_PARALLEL]
BATCHES = [ways.SCHED, ways.SCHED_CODE, ways.SCHED_ORDERED]
PRINTING = [ways.PERIODIC_REPORT, ways.PERIODIC_PARALLEL_REPORT, *BATCHES, ways.CRON_PASSTHROUGH]
EVERY_DESTINATION = [*ways.WRAPPERS, *LOGGING, *PRINTING, ways.CRON, ways.CRON_LOG_FILE]
TIMEOUT = 3


@each(*EVERY_DESTINATION)
def test_output_through_dev_stderr_and_dev_stdout_is_kept(way, site):
    code = """echo '<1>'; echo '<2>' >&2; echo '<3>' >/dev/stderr; echo '<4>' | tee /dev/stderr
        echo '<5>' >/dev/stdout; echo '<6>' >/proc/self/fd/2; printf '\\377\\0<7>'"""
    write_job(site, code)
    call = way.start(site)
    assert call.status() == 0
    assert sorted(way.marks(site, call)) == list("12344567")


@each(*EVERY_DESTINATION)
def test_output_through_a_process_substitution_is_kept(way, site):
    write_job(site, "exec > >(tee -a copy | cat) 2>&1; echo '<1>'; echo '<2>' >&2", shell="bash")
    call = way.start(site)
    assert call.status() == 0
    assert way.marks(site, call) == ["1", "2"]


@each(*LOGGING, *PRINTING, ways.CRON)
def test_a_daemon_that_keeps_the_output_open_delays_the_end_by_a_moment(way, site):
    write_job(site, f"echo '<1>'; (while sleep 0.02; do echo chatter; done) & {READY}")
    call = way.start(site)
    site.wait_for("ready")
    assert call.status(seconds=4) == 0
    assert way.marks(site, call) == ["1"]


@each(*PRINTING)
def test_a_reader_that_starts_late_loses_nothing_and_times_nothing_out(way, site):
    write_job(site, f"{READY}; seq -f %099.0f 70000")
    call = way.start(site, timeout=TIMEOUT, stalled=True)
    site.wait_for("ready")
    time.sleep(TIMEOUT + 0.5)  # past the deadline
    numbers = [int(line) for line in call.stdout.whole().splitlines() if line.isdigit()]
    assert call.status() == 0
    assert numbers == list(range(1, 70001))


@each(*PRINTING)
def test_a_slow_reader_loses_nothing(way, site):
    write_job(site, "seq -f %099.0f 3000")
    call = way.start(site, stalled=True)
    call.stdout.pause = 0.6  # about 100 kB a second
    numbers = [int(line) for line in call.stdout.whole().splitlines() if line.isdigit()]
    assert call.status() == 0
    assert numbers == list(range(1, 3001))


@each(ways.PERIODIC_PARALLEL_REPORT, *BATCHES, ways.CRON_PASSTHROUGH)
def test_a_stalled_reader_does_not_delay_another_jobs_timeout(way, site):
    site.write("other", "#!/bin/sh\nseq -f %099.0f 3000\n")
    write_job(site, HOLD)
    call = way.start(site, timeout=TIMEOUT, stalled=True)
    site.wait_for("ready")
    assert comes_true(lambda: not job_is_alive(site), TIMEOUT + 5)
    call.stdout.start()
    assert call.status() == way.timeout_status


@each(*BATCHES)
def test_a_job_whose_output_cannot_be_written_is_not_recorded(way, site):
    write_job(site, "echo result")
    with open("/dev/full", "w") as full:
        call = site.start(way.command(site, Settings()), stdout=full)
    assert call.status() == 1
    assert "No space left" in call.stderr.whole()
    assert not way.is_recorded(site)


@each(*BATCHES)
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_a_job_whose_output_still_waits_is_not_recorded(way, number, site):
    write_job(site, f"seq -f %099.0f 4000; {READY}")  # more than a pipe holds, and too little to hold the job back
    call = way.start(site, stalled=True)
    site.wait_for("ready")
    eventually(lambda: not job_is_alive(site), "the job has ended")
    comes_true(lambda: "job" in site.lines("state/journal"), 0.5)  # a chance to record it too early
    call.signal(number)
    assert call.status() != 0
    assert not way.is_recorded(site)


@each(ways.SCHED, ways.SCHED_CODE, ways.SchedWay("pp_sched-group", "--group", "env", "./{}"))
def test_jobs_that_end_together_on_a_full_disk_are_not_recorded(way, site):
    code = f"{HOLD}; echo result; echo x >>ended"
    site.write("other", f"#!/bin/sh\n{code}\n")
    write_job(site, code)
    with open("/dev/full", "w") as full:
        call = site.start(way.command(site, Settings()), stdout=full)
    site.wait_for("ready", 2)
    call.signal(signal.SIGSTOP)  # so that it hears of both at once
    site.touch("go")
    site.wait_for("ended", 2)
    call.signal(signal.SIGCONT)
    assert call.status() == 1
    assert not {"job", "other"} & set(site.lines("state/journal"))
