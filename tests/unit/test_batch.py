from hypothesis import given
from hypothesis import strategies as st

from periodic_tools.core.batch import EXPIRED, FAILED, OK, UNDISPATCHED, Batch, Job, backoff

MOVES = ["add", "add", "start", "start", "start", "put back", "ok", "fail", "release", "release", "wait", "abort"]


@given(st.lists(st.tuples(st.sampled_from(MOVES), st.integers(0, 5)), min_size=20, max_size=200), st.booleans())
def test_every_job_settles_once_and_slots_are_never_shared(moves, halt):
    now, added = 0, []
    batch = Batch(3, now, job_timeout=4, timeout=60, retries=1, retry_delay=1, halt=halt)
    for move, number in moves:
        running = sorted(batch.running, key=lambda job: job.order)
        ended = sorted(batch.held - set(running), key=lambda job: job.order)
        if move == "add":
            added.append(Job(b"%d" % number))
            batch.add(added[-1])
        elif move == "start" and (job := batch.take(now)):
            batch.started(job, now)
        elif move == "put back" and (job := batch.take(now)):
            batch.put_back(job, now + number if number else None)
        elif move in ("ok", "fail") and running:
            batch.finish(running[number % len(running)], int(move == "fail"), now)
        elif move == "release" and ended:
            batch.release(ended[number % len(ended)], now)
        elif move == "abort":
            batch.abort(b"%d" % number, now)
        elif move == "wait":
            now += number
            assert all(job.outcome != EXPIRED or now - job.start >= 4 for job in batch.expire(now))
            assert all(now - job.start < 4 for job in batch.running)
        slots = [job.slot for job in batch.held]
        assert len(set(slots)) == len(slots) and set(slots) <= {1, 2, 3}
    batch.stop(84, now)
    for job in list(batch.held):
        batch.release(job, now)
    assert batch.empty
    assert sorted(batch.settled, key=lambda job: job.order) == added
    for job in added:
        assert (job.outcome == UNDISPATCHED) == (job.attempts == 0) and job.attempts <= 2
        assert job.status == {OK: 0, FAILED: 1, EXPIRED: 124}.get(job.outcome)


def test_an_expiry_does_not_reset_the_idle_time_and_the_total_wins_a_tie():
    for timeout, status in ((0, 81), (5, 82)):
        batch = Batch(1, 0, job_timeout=3, idle_timeout=5, timeout=timeout)
        batch.add(Job(b"a"))
        batch.started(batch.take(0), 0)
        assert [job.outcome for job in batch.expire(3)] == [EXPIRED]
        assert batch.next_deadline() == 5
        batch.expire(5)
        assert batch.stop_status == status


def test_backoff_doubles_up_to_an_hour():
    assert [backoff(10, failures) for failures in (1, 2, 3, 10_000)] == [10, 20, 40, 3600]
