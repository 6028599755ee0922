"""One meaning for every store. Each test runs on files and on PostgreSQL, unless it names one."""

import itertools
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from servers import cluster, database_url  # noqa: F401

from periodic_tools.core.errors import Failure
from periodic_tools.core.store import open_store, store_url
from periodic_tools.core.store.local import ids as id_sets
from periodic_tools.core.store.memory import MemoryStore
from periodic_tools.core.store.progress import CUT_SHORT, PASSED, RAN, Claim, Progress

only_files = pytest.mark.parametrize("connect", ["files"], indirect=True)
only_postgres = pytest.mark.parametrize("connect", ["postgres"], indirect=True)
AWKWARD_IDS = [b"", b"a\nb", b"a\\nb", b"\\", b"\xff'\";--", b"NULL", b"{a,b}", b" ", b"x" * 500, b"x" * 9000 + b"1"]


@pytest.fixture(params=["files", "postgres"])
def connect(request, tmp_path, monkeypatch):
    """Each call opens the same store again, as another command would."""
    monkeypatch.chdir(tmp_path)
    url = request.getfixturevalue("database_url") if request.param == "postgres" else None
    stores = []

    def open_again():
        stores.append(open_store(url, "state"))
        return stores[-1]

    open_again.url = url
    yield open_again
    for store in stores:
        store.close()


def eventually(condition):
    deadline = time.monotonic() + 15
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_option_beats_the_variable_and_empty_means_files(monkeypatch):
    monkeypatch.setenv("PERIODIC_STORE", "a")
    assert [store_url(None), store_url("b"), store_url("")] == ["a", "b", None]
    monkeypatch.setenv("PERIODIC_STORE", "")
    assert store_url(None) is None


# Locks


def test_a_lock_excludes_others_and_ourselves(connect):
    one, two = connect(), connect()
    assert two.holders("locks/a") is None
    lock = one.lock("locks/a")
    assert not two.lock("locks/a") and not one.lock("locks/a") and not two.lock("locks/a", shared=True)
    assert [holder.pid for holder in two.holders("locks/a")] == [os.getpid()]
    lock.release()
    other = two.lock("locks/a")
    lock.release()
    assert other and not one.lock("locks/a")


def test_shared_locks_and_slots(connect):
    one, two = connect(), connect()
    assert one.lock("s", shared=True) and one.lock("s", shared=True) and two.lock("s", shared=True)
    assert not two.lock("s")
    held = [one.lock("n", slots=2), two.lock("n", slots=2)]
    assert all(held) and not one.lock("n", slots=2) and not two.lock("n", slots=2, wait=0.05)
    for lock in held:
        lock.release()
    assert one.lock("n")


@pytest.mark.parametrize("wait", [30, float("inf")])
def test_waiting_on_any_thread(connect, wait):
    one, two = connect(), connect()
    lock = one.lock("a")
    assert not two.lock("a", wait=0.05)
    threading.Timer(0.05, lock.release).start()
    lock = two.lock("a", wait=wait)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(one.lock, "a", wait=wait)
        lock.release()
        assert waiting.result()


def test_many_locks_at_once(connect):
    one, two = connect(), connect()
    assert one.lock("a") and two.lock("b")
    locks = one.try_locks(["a", "b", "c", "c"])
    assert list(map(bool, locks)) == [False, False, True, False]
    locks[2].release()
    assert two.lock("c") and one.try_locks([]) == []


def test_many_locks_are_released_at_once(connect):
    one, two = connect(), connect()
    locks = [*one.try_locks(["a", "b"]), one.lock("c", slots=1), one.lock("kept")]
    one.release_locks(locks[:3])
    assert list(map(bool, two.try_locks(["a", "b", "c", "kept"]))) == [True, True, True, False]


# Markers


def test_each_key_is_done_until_it_is_forgotten(connect):
    store = connect()
    name = "k\udcff';--"
    for key in ("2", "1", "3", "1"):
        store.mark_done(name, key)
    assert connect().done_keys([name, "other", name]) == [["2", "3", "1"], [], ["2", "3", "1"]]
    for key, left in (("3", ["2", "1"]), ("9", ["2", "1"]), ("1", ["2"]), ("2", [])):
        store.forget(name, key)
        assert store.done_keys([name]) == [left]
    assert store.done_keys([]) == []


def test_markers_follow_a_model(connect):
    store = connect()
    draw = random.Random(1)
    keys = []
    for _ in range(150):
        key = f"20270102T{draw.randrange(45):02}+0000"
        keys = [each for each in keys if each != key]
        if draw.random() < 0.05:
            store.forget("k", key)
        else:
            store.mark_done("k", key)
            keys = [*keys, key][-30:]
        assert store.done_keys(["k"]) == [keys]


def test_a_prepared_mark_counts_only_once_committed(connect):
    store = connect()
    store.prepare_mark("k", "1").discard()
    pending = store.prepare_mark("k", "2")
    assert store.done_keys(["k"]) == [[]]
    pending.commit()
    assert store.done_keys(["k"]) == [["2"]]


@pytest.mark.parametrize(
    ("call", "key", "expected"),
    [("mark_done", "3", "1234"), ("forget", "1", "24"), ("forget", "2", "14"), ("is_done", "4", "124")],
)
def test_a_prepared_mark_keeps_what_was_changed_meanwhile(connect, call, key, expected):
    store = connect()
    store.mark_done("k", "1")
    store.mark_done("k", "2")
    store.prepare_mark("k", "9").discard()
    pending = store.prepare_mark("k", "4")
    assert not getattr(connect(), call)("k", key)
    pending.commit()
    assert store.done_keys(["k"]) == [list(expected)]


@only_files
def test_the_marker_is_one_line_and_the_only_truth(connect):
    store = connect()
    store.mark_done("k", "1")
    assert os.listdir("state") == ["k"]
    store.mark_done("k", "2")
    assert Path("state/k").read_text() == "2,periodic_v1\n"
    Path("state/k").write_text("0,periodic_v1\n")
    assert store.done_keys(["k"]) == [["0"]]
    os.remove("state/k")
    store.mark_done("k", "2")
    assert store.done_keys(["k"]) == [["2"]]


@only_files
def test_a_prepared_mark_outlasts_its_folder(connect):
    store = connect()
    pending = store.prepare_mark("k", "1")
    os.rename("state", "moved")
    pending.commit()
    assert store.is_done("k", "1")


@only_files
def test_only_a_marker_or_its_remains_may_be_replaced(connect):
    store = connect()
    whole = b"20270102T03+0100,periodic_v1\n"
    for text in [*(whole[:size] for size in range(len(whole) + 1)), bytes(4096), b"\xef\xbb\xbfa,periodic_v1\r\n\r\n"]:
        Path("k").write_bytes(text)
        store.check_markable(os.path.abspath("k"))
    for text in (
        "José\nZoë\n",
        "José",
        "4242\n",
        "4242",
        "#!/bin/sh",
        "a,b",
        "{}",
        "\x7fELF\0\0",
        "x\n1,periodic_v1\n",
    ):
        Path("k").write_text(text)
        with pytest.raises(Failure, match="is not a marker"):
            store.check_markable(os.path.abspath("k"))


# Notes


def check_notes(store):
    assert store.notes(["h/a"]) == [b""] and store.note_names("h") == []
    assert [store.add_note("h/a", b"12"), store.add_note("h/a", b"\0\xff")] == [2, 4]
    store.shorten_note("h/a", b"12", b"x")
    store.shorten_note("h/a", b"12", b"too late")
    store.shorten_note("h/none", b"", b"x")
    for name in ("h/b", "h/gone", "h0", "hh/c"):
        store.replace_note(name, b"old")
    store.replace_note("h/b", b"b" * 3_000_000)
    store.replace_note("h/gone", b"")
    store.replace_note("h/never", b"")
    assert store.note_names("h") == ["h/a", "h/b"]
    assert store.notes(["h/b", "h/gone", "h/a"]) == [b"b" * 3_000_000, b"", b"x\0\xff"]


def test_notes(connect):
    check_notes(connect())


def test_many_notes_are_added_to_at_once(connect):
    store = connect()
    store.add_note("b", b"1")
    assert store.add_notes({"b": b"23", "a": b"\0"}) == [3, 1]
    assert store.notes(["a", "b"]) == [b"\0", b"123"]


def test_notes_in_memory():
    check_notes(MemoryStore(""))


@pytest.mark.parametrize(("connect", "is_linked"), [("files", 0), ("files", 1), ("postgres", 0)], indirect=["connect"])
def test_shortening_a_note_loses_nothing_that_is_added(connect, is_linked):
    """A backup such as `cp -al` gives each file a second name."""
    one, two = connect(), connect()
    one.add_note("n", b"x")
    backups = (f"backup{number}" for number in itertools.count())
    with ThreadPoolExecutor() as pool:
        adding = pool.submit(lambda: [one.add_note("n", b"x") for _ in range(299)])
        while not adding.done():
            if is_linked:
                os.link("state/n", next(backups))
            (text,) = two.notes(["n"])
            two.shorten_note("n", text, text.upper())
    assert one.notes(["n"])[0].lower() == b"x" * 300


@only_files
def test_notes_are_private_unless_public(connect):
    store = connect()
    umask = os.umask(0o022)
    store.add_note("history/a", b"1")
    store.replace_note("output/a", b"1")
    store.add_note("open/a", b"1", public=True)
    store.shorten_note("open/a", b"1", b"2")
    os.umask(umask)
    modes = [
        os.stat(f"state/{name}").st_mode & 0o777 for name in ("history", "history/a", "output", "output/a", "open/a")
    ]
    assert modes == [0o700, 0o600, 0o700, 0o600, 0o644]


def test_outputs_in_memory_are_bounded_and_keep_their_ends():
    store = MemoryStore("", ("output", "failure"))
    store.replace_note("output/small", b"short")
    for number in range(300):
        store.replace_note(f"failure/{number}", b"x" * 100_000 + b"end")
    notes = store.notes(store.note_names("failure"))
    assert 2 << 20 < sum(map(len, notes)) <= 4 << 20
    assert all(note.endswith(b"xend") for note in notes) and store.notes(["output/small"]) == [b"short"]


# Journals


def listed(journal):
    return sorted(id for some in journal.done_ids() for id in some)


def test_only_successes_are_resumed_listed_and_forgotten(connect):
    journal = connect().journal("j", "")
    ids = [*AWKWARD_IDS, b"bad", b"dropped"]
    assert journal.take(ids, 100).ours == ids
    journal.record([(AWKWARD_IDS, 0), ([b"bad"], 3)], ids)
    journal.close()
    assert connect().journal("j", "", read_only=True).done_among(ids) == set(AWKWARD_IDS)
    journal = connect().journal("j", "")
    assert listed(journal) == sorted(AWKWARD_IDS)
    journal.forget(iter([AWKWARD_IDS[1:2], [AWKWARD_IDS[-1], b"unknown"]]))
    taken = journal.take(ids, 100)
    assert taken.ours == [AWKWARD_IDS[1], AWKWARD_IDS[-1], b"bad", b"dropped"]
    journal.record([([b"bad"], 0)], [b"bad"])
    assert listed(journal) == sorted([*taken.done, b"bad"])


@pytest.mark.parametrize("period", ["", "day 20270102"])
def test_a_journal_follows_a_model(connect, period, monkeypatch):
    monkeypatch.setattr(id_sets, "_MOST_LOOSE", 10)
    monkeypatch.setattr(id_sets, "_MOST_LOOSE_ONCE_PACKED", 5)
    monkeypatch.setattr(id_sets, "_BUCKETS", 4)
    journal = connect().journal("j", period)
    draw = random.Random(2)
    every_id = [*AWKWARD_IDS, *(b"%d" % number for number in range(120))]
    done, ours = set(), set()
    for _ in range(80):
        offered = draw.choices(every_id, k=draw.choice([0, 1, 3, 60]))
        most = draw.randint(1, 5)
        expected = {"ours": [], "done": [], "repeated": [], "elsewhere": [], "failed": [], "outlived": []}
        looked_at = 0
        while looked_at < len(offered) and len(expected["ours"]) < most:
            id = offered[looked_at]
            looked_at += 1
            expected["done" if id in done else "repeated" if id in ours else "ours"].append(id)
            ours.update(expected["ours"])
        assert vars(journal.take(offered, most)) == {**expected, "looked_at": looked_at}
        ended = [id for id in sorted(ours) if draw.random() < 0.5]
        journal.record([(ended[1:], 0), (ended[:1], 1)], ended)
        done.update(ended[1:])
        ours.difference_update(ended)
    assert listed(journal) == sorted(done)


def test_another_period_or_frequency_starts_afresh(connect):
    for period in ("day 20270102", "day 20270103", "6h 20270103T00"):
        journal = connect().journal("j", period)
        assert journal.take([b"a"], 1).ours == [b"a"]
        journal.record([([b"a"], 0)], [b"a"])
        journal.close()


@pytest.mark.parametrize(
    ("written", "opened", "cause"), [("day 20270102", "", "with --every day"), ("", "day 20270102", "without --every")]
)
def test_a_journal_is_either_periodic_or_not(connect, written, opened, cause):
    journal = connect().journal("j", written)
    journal.record([(journal.take([b"a"], 1).ours, 0)], [b"a"])
    journal.close()
    for read_only in (True, False):
        with pytest.raises(Failure, match=f"j was written {cause};"):
            connect().journal("j", opened, read_only)
    connect().journal("j2", opened).close()


@only_files
def test_a_torn_record_is_cut_off(connect):
    os.mkdir("state")
    Path("state/j").write_bytes(b"pp_sched journal v1\n1\n2")
    journal = connect().journal("j", "")
    journal.record([(journal.take([b"1", b"2", b"3"], 3).ours, 0)], [])
    assert Path("state/j").read_bytes() == b"pp_sched journal v1\n1\n2\n3\n"
    with pytest.raises(Failure, match="is in use by pid"):
        connect().journal("j", "")


@only_files
@pytest.mark.parametrize(("held", "outlived"), [([b"a"], [b"a"]), ([b"a", b"b"], [b"a", b"b", b"c"])])
def test_a_carrier_keeps_its_ids_after_the_run_has_gone(connect, held, outlived):
    journal = connect().journal("j", "")
    carrier = journal.open_carrier()
    carrier.hold(held)
    journal.close()
    journal = connect().journal("j", "")
    assert journal.take([b"a", b"b", b"c"], 3).outlived == outlived
    carrier.drop()
    assert journal.take(outlived, 3).ours == outlived


@only_postgres
def test_hosts_share_a_journal(connect):
    one, two = (connect().journal("j", "hour 12") for _ in range(2))
    ids = [b"1", b"2", b"3", b"4", b"5"]
    one.take(ids, 3)
    one.record([([b"1"], 0), ([b"2"], 7)], [b"1", b"2"])
    taken = two.take(ids, 1)
    assert (taken.done, taken.failed, taken.elsewhere, taken.ours) == ([b"1"], [(b"2", 7)], [b"3"], [b"4"])
    next_hour = connect().journal("j", "hour 13")
    assert next_hour.take(ids, 5).elsewhere == [b"3", b"4"]
    one.close()
    assert two.take([b"3"], 1).ours == [b"3"]


@only_postgres
def test_racing_hosts_run_each_id_once(connect):
    ids = [b"%d" % number for number in range(600)]

    def host(journal):
        ran, waiting = [], ids
        while waiting:
            taken = journal.take(waiting, 3)
            ran += taken.ours
            journal.record([(taken.ours, 0)], taken.ours)
            waiting = waiting[taken.looked_at :] + taken.elsewhere
        return ran

    with ThreadPoolExecutor(4) as pool:
        shares = pool.map(host, [connect().journal("j", "") for _ in range(4)])
    assert sorted(id for share in shares for id in share) == sorted(ids)


@only_postgres
@pytest.mark.parametrize("analysed_when_empty", [False, True])
def test_a_large_journal_is_read_through_the_index(connect, analysed_when_empty):
    journal = connect().journal("j", "")
    ids = [b"%d" % number for number in range(20_000)]
    with psycopg.connect(connect.url, autocommit=True) as admin:
        admin.execute("ALTER TABLE periodic_tools SET (autovacuum_enabled = off)")
        if analysed_when_empty:
            admin.execute("ANALYZE periodic_tools")
    journal.record([(ids, 0)], [])
    began = time.monotonic()
    assert journal.take(ids, 1).done == ids and journal.done_among(ids) == set(ids) and listed(journal) == sorted(ids)
    journal.forget(iter([ids]))
    assert time.monotonic() - began < 10  # a scan for each ID takes minutes


# Progress


def claim(store, when, through=None, *, catch_up=False, counted=False, late=False):
    made = Claim("job", when, through or when, catch_up=catch_up, counted=counted, late=late)
    store.claim([made])
    return made


def progress(store):
    (found,) = store.progress(["job"])
    return found and (found.served, found.runs)


def test_a_time_is_won_once_across_restarts(connect):
    store = connect()
    assert progress(store) is None
    first = claim(store, 100)
    store.claim([first])
    assert first.won and not claim(store, 100).won and not claim(connect(), 100).won
    assert claim(store, 110, 130, late=True).won
    assert not claim(connect(), 120, late=True).won and not claim(connect(), 130).won
    assert progress(connect()) == (130, 0)


def test_progress_never_moves_back(connect):
    store = connect()
    older, newer = claim(store, 100, catch_up=True), claim(store, 110, catch_up=True)
    assert older.won and newer.won and not claim(store, 110, catch_up=True).won
    store.settle(newer, RAN)
    store.settle(older, RAN)
    store.import_progress("job", Progress(50, 0))
    assert progress(connect()) == (110, 0)


@pytest.mark.parametrize("catch_up", [False, True])
def test_only_a_catch_up_run_that_was_cut_short_is_owed_again(connect, catch_up):
    store = connect()
    store.import_progress("job", Progress(90, 0))
    store.settle(claim(store, 100, 120, catch_up=catch_up, counted=True, late=True), CUT_SHORT)
    served, runs = progress(store)
    assert (served < 100, runs) == (catch_up, 0)
    again = claim(store, 100, 120, catch_up=catch_up, counted=True, late=True)
    assert again.won == catch_up
    if again.won:
        store.settle(again, RAN)
    assert progress(store) == (120, int(catch_up))


def test_only_runs_count_for_repeat(connect):
    store = connect()
    store.import_progress("job", Progress(90, 2))
    assert not claim(store, 90, counted=True).won
    for when, ending, earlier in ((100, RAN, 2), (110, PASSED, 3), (120, CUT_SHORT, 3), (130, RAN, 3)):
        made = claim(store, when, when + 5, counted=True)
        assert (made.won, made.earlier_runs) == (True, earlier)
        store.settle(made, ending)
        assert not claim(connect(), when, counted=True).won and not claim(store, when + 5, counted=True).won
    for imported, runs in ((3, 4), (9, 9)):
        store.import_progress("job", Progress(0, imported))
        assert progress(store) == (135, runs)


def test_progress_from_a_wrong_clock_is_void(connect):
    store = connect()
    now = int(time.time())
    assert claim(store, now + 86400).won
    assert progress(store) is None
    store.import_progress("job", Progress(now - 10, 0))
    assert progress(store) == (now - 10, 0)
    assert claim(store, now, late=True).won


def test_many_jobs_are_claimed_in_one_call(connect):
    claims = [Claim(f"job{n % 50}", 100, 100, catch_up=False, counted=True, late=False) for n in range(100)]
    store = connect()
    store.claim(claims)
    assert [each.won for each in claims] == [True] * 50 + [False] * 50
    assert [each and each.served for each in store.progress(["job7", "none"])] == [100, None]
    assert store.progress([]) == []


@only_postgres
def test_pruning_keeps_the_progress(connect):
    store = connect()
    for when in (100, 110, 120):
        claim(store, when, counted=True)
    with psycopg.connect(connect.url, autocommit=True) as admin:
        admin.execute("UPDATE periodic_tools SET at = at - interval '3 days'")
        connect().claim([Claim("other", 1, 1, catch_up=False, counted=False, late=False)])
        assert admin.execute("SELECT count(*) FROM periodic_tools WHERE name = 'job'").fetchone() == (2,)
    assert progress(store) == (120, 3)


@only_postgres
def test_close_ends_a_blocked_call_and_its_backend(connect):
    store = connect()
    store.lock("a")
    others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    with psycopg.connect(connect.url) as locker, psycopg.connect(connect.url, autocommit=True) as admin:
        locker.execute("LOCK TABLE periodic_tools")
        with ThreadPoolExecutor() as pool:
            blocked = pool.submit(store.mark_done, "k", "1")
            eventually(lambda: admin.execute(f"{others} AND wait_event_type = 'Lock'").fetchone() == (1,))
            store.close()
            assert isinstance(blocked.exception(), Failure)
        eventually(lambda: admin.execute(others).fetchone() == (1,))
