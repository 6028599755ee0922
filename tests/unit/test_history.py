"""A history reads back as it was written, survives damage, and loses nothing that is shown when it is shortened."""

from hypothesis import given
from hypothesis import strategies as st

from periodic_tools.core.history.entries import MARKED, RUNNING, Entry, History
from periodic_tools.core.history.listing import runs_of
from periodic_tools.core.jobs.result import ABORTED, EXPIRED, FAILED, LATER, MISSED, OK, SKIPPED, UNFINISHED

RESULTS = [OK, FAILED, EXPIRED, UNFINISHED, ABORTED]
DIED = RUNNING  # a start that no result follows
KEPT = 20


def note_of(outcomes):
    """As periodic writes it: a run has a line at its start, and one at its end."""
    lines = []
    for start, outcome in enumerate(outcomes, 1):
        entry = Entry(outcome, start, start, str(start))
        if outcome in (*RESULTS, LATER):
            lines.append(Entry(RUNNING, start, start, entry.id).line())
            entry.attempts = 1
            entry.duration = start / 8
        lines.append(entry.line())
    return b"".join(lines)


def start_of(entry):
    return entry and entry.start


@given(st.lists(st.sampled_from([*RESULTS, DIED, MARKED]), max_size=50), st.binary(max_size=9))
def test_shortening_changes_nothing_that_the_status_shows(outcomes, torn):
    full = History(note_of([*outcomes, FAILED]) + torn.replace(b"\n", b""))
    short = History(full.shortened(KEPT))
    assert short.strip() == full.strip()
    assert start_of(short.last(OK, MARKED)) == start_of(full.last(OK, MARKED))


@given(st.lists(st.sampled_from([*RESULTS, LATER, SKIPPED, MISSED, MARKED]), max_size=80))
def test_shortening_bounds_the_note_and_keeps_the_totals_and_the_last_run(outcomes):
    full = History(note_of([OK, *outcomes]))
    short = History(History(full.shortened(KEPT)).shortened(KEPT))
    assert len(list(short.newest_first())) <= KEPT + 2
    assert short.totals(before=1000).line() == full.totals(before=1000).line()
    assert start_of(short.last(*RESULTS)) == start_of(full.last(*RESULTS))


@given(st.lists(st.sampled_from([*RESULTS, DIED, LATER, SKIPPED, MISSED, MARKED]), max_size=20))
def test_each_run_is_listed_once(outcomes):
    assert [entry.outcome for entry in History(note_of(outcomes)).newest_first()] == outcomes[::-1]


@given(st.text(max_size=40), st.text(max_size=40))
def test_no_text_breaks_out_of_its_field(reason, log):
    entry = Entry(FAILED, 5, 3, "id")
    entry.reason = reason
    entry.log = log
    (read,) = History(entry.line()).newest_first()
    assert read.line() == entry.line()


@given(st.integers(0, 300), st.binary(max_size=6) | st.sampled_from([b"\t", b"\n", b"=\t", b"-", b"9" * 5000]))
def test_damage_costs_only_its_own_lines(position, junk):
    early = note_of([OK, FAILED, MARKED])
    history = History(early[:position] + junk + early[position:] + b"\n" + Entry(EXPIRED, 99).line())
    assert history.last().start == 99
    assert history.strip().endswith("x")
    assert History(history.shortened(KEPT)).last().start == 99


def test_the_lines_of_version_1_are_read():
    started = b">\t10\t0.000\t0\t40\t0\thost\t\t/log\n"
    failed = b"x\t10\t1.500\t3\t40\t90\thost\texit status 3\t/log\n"
    history = History(started + failed + started)
    running, ended = history.newest_first()
    assert running.outcome == RUNNING
    assert (ended.outcome, ended.duration, ended.status, ended.first, ended.last) == (FAILED, 1.5, 3, 40, 90)
    assert history.strip() == "x"


def test_a_run_that_ends_between_the_looks_at_its_history_and_its_lock_has_not_died():
    entry = Entry(RUNNING, 100, id="0123abcd")
    before = entry.line()
    entry.outcome = "ok"
    after = before + entry.line()

    def outcomes(later):
        runs = runs_of("j", History(before), "periodic", lambda: False, lambda: History(later))
        return [run.outcome for _, run in runs]

    assert outcomes(after) == ["ok"]
    assert outcomes(before) == ["unfinished"]
