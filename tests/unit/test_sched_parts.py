"""The pure parts of pp_sched: input, columns, placeholders and the sizes of batches."""

import csv
import heapq
import io
import itertools
import os
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from periodic_tools.core.errors import Failure
from periodic_tools.core.usage import parse
from periodic_tools.sched import habits
from periodic_tools.sched.columns import Combined, Csv, Separated, guess_delimiter
from periodic_tools.sched.control import parse_command
from periodic_tools.sched.group import Backlog, Group
from periodic_tools.sched.inputs import ProductInput, TableInput, parse_params
from periodic_tools.sched.main import USAGE
from periodic_tools.sched.records import LINES, NULS, WORDS, Cutter, parse_separator
from periodic_tools.sched.result_files import file_name
from periodic_tools.sched.settings import BatchSettings, parse_jobs
from periodic_tools.sched.shell.engine import parse_ids
from periodic_tools.sched.sizing import AutoSize
from periodic_tools.sched.sources import Source
from periodic_tools.sched.template import Syntax, Template, columns_read_by


def mixture(*pieces, least=0, most=8):
    return st.lists(st.sampled_from(pieces), min_size=least, max_size=most).map(b"".join)


def unless_refused(parse, *arguments):
    try:
        return parse(*arguments)
    except Failure as failure:
        assert str(failure)
        return None


def cut(chunks, separator):
    cutter = Cutter(separator)
    records = []
    for chunk in [*filter(None, chunks), b""]:
        if not cutter.failure:
            records += cutter.records(cutter.feed(chunk))
    return records, str(cutter.failure)


def all_groups(input):
    groups = []
    while not input.exhausted:
        groups += [group for group in input.take() if group.ids]
    return groups


def expand(words, ids, syntax=None, columns=None):
    template = Template([word.encode() for word in words.split()], syntax or Syntax(), columns)
    return [os.fsdecode(word) for word in template.arguments(ids, 7, 2)]


@given(
    mixture(b"a", b" ", b"\r\n", b"\n", b"\t", b"\0", b"\xef\xbb\xbf", "€".encode(), most=12),
    st.sampled_from([LINES, WORDS, NULS, "€".encode()]),
)
def test_ids_do_not_depend_on_how_the_input_arrives(text, separator):
    assert cut([bytes([byte]) for byte in text], separator) == cut([text], separator)


def test_the_ids_before_bad_input_count():
    assert cut([b"a\nb\nx\0y\nc\n"], LINES)[0] == [b"a", b"b"]
    assert cut([b"a\n", *[b"x" * 30_000] * 5], LINES)[0] == [b"a"]


@pytest.mark.parametrize("text", [",", "\\054", "\\x2c"])
def test_a_delimiter_may_be_escaped(text):
    assert parse_separator(text) == b","


@given(mixture(b"abort", b"jobs", b"pause", b" ", b"\x02", b"\x03", b"\r", b"7", "²".encode()) | st.binary())
def test_fifo_record(line):
    if command := unless_refused(parse_command, line):
        assert command[0] in ("abort", "jobs", "pause", "resume") and all(command[1])


@given(mixture(b"a", b"\t", b"=", b"timeout=", b"1", b" ", b"\xff"))
def test_params_and_id_lists(text):
    assert all(name.decode().isidentifier() for name in unless_refused(parse_params, text) or ())
    assert all(id.replace(b"_", b"0").isalnum() for id in unless_refused(parse_ids, text) or ())


def settings_for(*argv):
    return BatchSettings(parse(USAGE, list(argv), options_first=True))


FIELD = mixture(b"a", b",", b";", b'"', b"\n", b" ", b"\xe9", "é".encode(), most=4)


@given(
    st.lists(st.lists(FIELD, min_size=2, max_size=2).filter(lambda row: b"".join(row).strip()), max_size=5),
    st.sampled_from(",;\t"),
)
def test_csv_reads_what_a_spreadsheet_writes(rows, delimiter):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["x", "y"], *([f.decode("latin-1") for f in row] for row in rows)])
    cutter = Cutter(LINES)
    lines = cutter.pieces(cutter.feed(b"\xef\xbb\xbf" + text.getvalue().encode("latin-1")))
    settings = settings_for("--csv", "--header", "echo", "{y}")
    columns = settings.columns
    groups = all_groups(TableInput(Source(lines), columns, settings))
    assert [columns.split(id) for group in groups for id in group.ids] == rows


@pytest.mark.parametrize(
    ("line", "delimiter"), [(b"1,5;2,5", ";"), (b"1,2", ","), (b'"a;b;c",d', ","), (b"a,b;c,d", ","), (b"a", ",")]
)
def test_the_delimiter_comes_from_the_first_line(line, delimiter):
    assert guess_delimiter(line) == delimiter


def test_a_short_row_is_named_by_its_line():
    lines = [b'"a', b'b",c', b"", b"short", b"d,e"]
    groups = all_groups(TableInput(Source(lines), Csv(None), settings_for("--csv", "echo", "{2}")))
    assert [list(group.numbers) for group in groups] == [[1], [2], [3]]
    assert "line 4: 2 columns are needed, and it has 1" in groups[1].fault


@given(st.lists(st.lists(mixture(b"a", b"\t", b"\\", b"t", b"\n", most=3), max_size=3), min_size=2, max_size=3))
def test_a_combination_keeps_its_values(lists):
    columns = Combined()
    groups = all_groups(ProductInput([Source(list(values)) for values in lists], settings_for("echo")))
    assert [tuple(columns.split(id)) for group in groups for id in group.ids] == list(itertools.product(*lists))


def test_combinations_are_made_as_they_are_needed():
    input = ProductInput([Source([b"%d" % n for n in range(1000)]) for _ in range(5)], settings_for("echo"))
    assert input.take()[0].ids[:2] == [b"0\t0\t0\t0\t0", b"0\t0\t0\t0\t1"]
    assert input.taken + input.waiting == 1000**5


@pytest.mark.skipif(not shutil.which("parallel"), reason="needs GNU parallel")
def test_parts_of_paths_are_those_of_gnu_parallel(tmp_path):
    names = ["".join(letters) for size in range(1, 5) for letters in itertools.product("a./", repeat=size)]
    names += ["d.e/f", "a.tar.gz", "two words.txt", "it's.$x", "-n.x", "é.ü", "\udcff.b", "a/b.c//", "{}.{.}"]
    words = ["<{}>", "<{.}>", "<{/}>", "<{//}>", "<{/.}>"]
    argv = ["parallel", "--will-cite", "-0kq", "-j2", "printf", "%s\\0", *words]
    ids = list(map(os.fsencode, names))
    environment = os.environ | {"PARALLEL_HOME": str(tmp_path)}
    theirs = subprocess.run(argv, input=b"\0".join(ids), capture_output=True, check=True, env=environment).stdout
    assert [word for id in ids for word in expand(" ".join(words), [id])] == os.fsdecode(theirs).split("\0")[:-1]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("mv {} {.}.jpeg", "mv d/a.jpg d/a.jpeg"),
        ("echo", "echo d/a.jpg"),
        ("echo {#}-{%}", "echo 7-2"),
        ("grep [0-9]{3} (x){1} {1,2}", "grep [0-9]{3} (x){1} {1,2} d/a.jpg"),
        (r"grep ^a{2} a{2}$ \d{4} .{80}", r"grep ^a{2} a{2}$ \d{4} .{80} d/a.jpg"),
        ("sh ${1} ${#} {print} {0} {{}}", "sh ${1} ${#} {print} {0} {d/a.jpg}"),
    ],
)
def test_placeholders(words, expected):
    assert expand(words, [b"d/a.jpg"]) == expected.split()


@pytest.mark.parametrize("word", ["out/{1}", "{2}", "x{1}", "out{2}.txt", "a.{3}", "a{2.}", "--to={2}", "{=s/a/b/=}"])
def test_a_placeholder_that_cannot_be_filled_in_is_refused(word):
    with pytest.raises(Failure):
        expand(f"cp {{}} {word}", [b"a"])
    assert expand(f"cp @ {word}", [b"a"], Syntax(b"@")) == ["cp", "a", word]


def test_a_word_with_an_id_is_repeated_for_a_batch():
    assert expand("tar {#}.tar -T{/} {}", [b"d/a", b"b"]) == ["tar", "7.tar", "-Ta", "-Tb", "d/a", "b"]


def test_columns():
    columns = Separated("(,|;)")
    columns.names = [b"Name", b"file name"]
    syntax = Syntax(None, float("inf"), named=True)
    words = "x {2.} {name} {-1/} {} <{}> %{url}"
    assert expand(words, [b"a ; d/b.c"], syntax, columns) == [
        "x",
        "d/b",
        "a",
        "b.c",
        "a",
        "d/b.c",
        "<a d/b.c>",
        "%{url}",
    ]
    with pytest.raises(Failure, match=r"no column for \{nmae"):
        expand("x {nmae}", [b"a,b"], syntax, columns)


@given(mixture(b"{", b"}", b".", b"/", b"#", b"%", b"1", b"$", b"a", least=1), mixture(b"{}", b"{.}", b"a", least=1))
def test_an_id_is_never_read_as_a_placeholder(word, id):
    template = unless_refused(Template, [word], Syntax(), None)
    if template:
        plain = template.arguments([b"X"], 1, 1)
        safe_id = id.replace(b".", b"")
        assert template.arguments([safe_id], 1, 1) == [each.replace(b"X", safe_id) for each in plain]


@pytest.mark.parametrize(
    "code", ['echo "$PWD/{}"', 'mv "$1" {.}.x', "echo {1}", 'cp "$1" {}', "echo {#}", 'ls * | mv "$1" out{2}.txt']
)
def test_code_that_expects_a_placeholder_is_refused(code):
    with pytest.raises(Failure, match=r'write "\$1"'):
        Syntax().check_code(code.encode())


@pytest.mark.parametrize(
    ("code", "columns"),
    [
        ('find "$1" -exec rm {} +', 1),
        ("echo '{}' >\"$1\"", 1),
        ("echo ${1} ${2} ${3:-x} {a,b}", 2),
        ("grep -E '[0-9]{3}' \"$2\" | awk '{print $5}'", 2),
        ("grep -E '.{3}' \"$1\" | grep -E 'x{2}$'", 1),
        ('f() { echo "$4"; }; echo ${#}', 0),
    ],
)
def test_other_code_passes(code, columns):
    Syntax().check_code(code.encode())
    assert columns_read_by(code.encode()) == columns


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(1, 9), st.integers(0, 3)), max_size=12))
def test_a_backlog_keeps_ids_in_order_with_their_numbers(steps):
    backlog = Backlog()
    added = 0
    numbers = []
    for count, wanted, returned in steps:
        run = range(added + 1, added + count + 1)
        backlog.add(Group([b"%d" % number for number in run], run))
        added += count
        if backlog.count:
            group = backlog.take(wanted)
            assert group.ids == [b"%d" % number for number in group.numbers]
            backlog.put_back(group.part(returned + 1))
            numbers += group.numbers[: returned + 1]
    assert numbers + [number for group in backlog.take_all() for number in group.numbers] == list(range(1, added + 1))


@given(st.integers(1, 200_000), st.integers(1, 16), st.sampled_from([1e-7, 1e-5, 1e-3, 0.05, 3]))
def test_automatic_batches_finish_close_to_the_best_time(ids, slots, seconds_each):
    start_cost = 0.001
    ids = min(ids, int(300 / seconds_each))
    assert batch_time(ids, slots, seconds_each, start_cost) <= 1.05 * -(-ids // slots) * seconds_each + 40 * start_cost


def test_a_command_that_is_slow_to_start_gets_no_long_tail_of_small_batches():
    assert batch_time(20_000, 2, 1e-5, start_cost=0.2) < 12 * 0.2


def batch_time(ids, slots, seconds_each, start_cost):
    sizer = AutoSize()
    running = []
    waiting = ids
    now = 0
    while waiting or running:
        while waiting and len(running) < slots:
            size = min(sizer.size(waiting, slots), waiting)
            waiting -= size
            seconds = start_cost + size * seconds_each
            assert size == 1 or seconds < 1.1
            heapq.heappush(running, (now + seconds, size, seconds))
        now, size, seconds = heapq.heappop(running)
        sizer.learn(size, seconds)
    return now


@given(st.lists(mixture(b".", b"/", b"-", b"%", b"2E", b"\xff", b"a" * 90, least=1), unique=True))
def test_result_files_have_safe_and_distinct_names(ids):
    names = set(map(file_name, ids))
    assert len(names) == len(ids)
    assert not any("/" in name or name[0] in ".-" or len(name) > 200 for name in names)


@pytest.mark.parametrize(("text", "jobs"), [("3", 3), ("50%", 4), ("1%", 1), ("200%", 16), ("+1", 9), ("-9", 1)])
def test_jobs_in_terms_of_cpus(text, jobs):
    assert parse_jobs(text, "-j", 8) == jobs


def test_habits_are_sought_only_among_our_options():
    argv = ["-0P4", "--max-procs=2", "-c", "-n1", "--tag", "--header", ":", "--on-done", "-P", "x", "-n1", "-P"]
    expected = ["-0j4", "--jobs=2", "-c", "-n1", "--tag", "--header", "--on-done", "-P", "x", "-n1", "-P"]
    assert habits.check_options(argv, USAGE) == expected
    assert not [option for option in habits.HINTS if f" {option} " in USAGE or f" {option}," in USAGE]
