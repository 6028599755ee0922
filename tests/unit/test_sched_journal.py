"""The journal file as pp_sched uses it."""

from hypothesis import given
from hypothesis import strategies as st

from periodic_tools.core.errors import Failure
from periodic_tools.core.store import open_store
from periodic_tools.core.store.local.ids import decode_lines, encode_lines


def mixture(*pieces):
    return st.lists(st.sampled_from(pieces), min_size=1, max_size=10).map(b"".join)


@given(st.lists(mixture(b"\\", b"n", b"\n", b"\r"), max_size=8), st.data())
def test_a_torn_journal_holds_exactly_its_whole_records(ids, data):
    cut = data.draw(st.integers(0, len(encode_lines(ids))))
    whole = [id for at, id in enumerate(ids) if len(encode_lines(ids[: at + 1])) <= cut]
    assert decode_lines(encode_lines(ids)[:cut]) == whole


@given(mixture(b"pp_sched journal v1", b" day", b" 1", b"\n", b"\r", b"a", b"\0"), st.sampled_from(["", "day 1"]))
def test_any_file_is_read_or_refused(tmp_path_factory, text, period):
    path = tmp_path_factory.getbasetemp() / "journal"
    path.write_bytes(text)
    try:
        journal = open_store(None).journal(str(path), period, read_only=True)
    except Failure as failure:
        assert str(path) in str(failure)
    else:
        assert all(id + b"\n" in text for ids in journal.done_ids() for id in ids)


@given(
    st.sets(st.integers(0, 120), max_size=20),
    st.sampled_from([int, bytes]),
    st.lists(st.integers(0, 120), max_size=12),
    st.randoms(use_true_random=True),
)
def test_a_repeat_is_found_however_long_the_input_was_sorted(tmp_path_factory, numbers, order, stragglers, draw):
    ids = sorted((b"%d" % number for number in numbers), key=order) + [b"%d" % number for number in stragglers]
    ids += draw.sample(ids, len(ids) // 2)
    journal = open_store(None).journal(str(tmp_path_factory.mktemp("journal") / "j"), "")
    ours = set()
    done = set()
    while ids:
        taken = journal.take(ids, draw.randint(1, 5))
        expected = {"ours": [], "done": [], "repeated": []}
        for id in ids[: taken.looked_at]:
            expected["done" if id in done else "repeated" if id in ours else "ours"].append(id)
            ours |= {id} - done
        assert expected == {name: getattr(taken, name) for name in expected}
        ids = ids[taken.looked_at :]
        released = [id for id in sorted(ours) if draw.random() < 0.5]
        journal.record([(released[::2], 0), (released[1::2], 1)], released)
        ours.difference_update(released)
        done.update(released[::2])
    journal.close()
