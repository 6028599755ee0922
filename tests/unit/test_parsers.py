"""Each parser gives a result or a Failure, whatever it is fed. `make torture` feeds them far more."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from periodic_tools.core.calendar.dates import parse_date
from periodic_tools.core.calendar.duration import format_duration, parse_duration
from periodic_tools.core.calendar.period import parse_frequency
from periodic_tools.core.calendar.schedule import parse_schedule
from periodic_tools.core.errors import Failure
from periodic_tools.core.store.local.markers import keys_ending_in
from periodic_tools.cron.crontab import read_crontab
from periodic_tools.cron.jobfile import JobFile, Reading
from periodic_tools.cron.yamljobs import read_yaml

NOW = 1_800_000_000


def mixture(*pieces, most=12):
    return st.lists(st.sampled_from(pieces) | st.text(max_size=1), max_size=most).map("".join)


FIELD = st.sampled_from(["*", "0", "5", "1-5"]) | mixture(*"*?,-/#~LW01579", "31", "SUN", "feb", "2030", "²", most=5)
WORDS = mixture("@every ", "@at ", "@daily", "TZ=", "CRON_TZ=UTC ", "Asia", "/", "..", "1h", "0", "9999-12-31", " ")
SCHEDULE = st.lists(FIELD, min_size=5, max_size=7).map(" ".join) | WORDS
KEYS = ["name", "timeout", "user", "env", "timezone", "max_log_size", "repeat", "save_output", "log_file", "x"]
VALUE = mixture(
    "1", "9" * 30, "s", "root", "A=b", "/", "'", "\0", "\udcff", "${X:-", "}", "[", "{", "&a ", "*a", most=4
)
CRONTAB_LINE = (
    SCHEDULE.map("{} root true".format)
    | st.builds("# pp_cron: {}={}".format, st.sampled_from(KEYS), VALUE)
    | st.builds("{}={}".format, st.sampled_from(["TZ", "CRON_TZ", "SHELL", "A"]), VALUE)
)
YAML_LINE = st.builds(
    "{}{}: {}".format, mixture("  ", "- ", most=2), st.sampled_from([*KEYS, "cron", "jobs", "<<"]), VALUE
)


def read(reader, content, system=False):
    """The file, or None if it has errors."""
    file = JobFile("tab", Reading(system=system), NOW)
    reader(content, file)
    assert all(error.startswith("tab: line ") for error in file.errors)
    return None if file.errors else file


def outcome(parse, *arguments):
    try:
        return parse(*arguments)
    except Failure as failure:
        assert str(failure)
        return None


@given(SCHEDULE, st.booleans())
def test_schedule(text, crontab):
    if (schedule := outcome(parse_schedule, text, UTC, NOW, crontab)) and (when := schedule.next_after(NOW)):
        assert when > NOW and schedule.format(when)


@given(SCHEDULE | mixture(*"0169.smhdwyM", most=4), st.sampled_from([0, NOW]))
def test_frequency(text, now):
    if frequency := outcome(parse_frequency, text):
        assert frequency.previous_start(now) < frequency.start(now) <= now < frequency.next_start(now)


@given(st.lists(CRONTAB_LINE, max_size=4), st.booleans())
def test_crontab(lines, system):
    if file := read(read_crontab, "\n".join(lines), system):
        again = read(read_crontab, "\r\n\r\n".join(lines) + " \r\n", system)
        assert [(job.name, job.command) for job in file.jobs] == [(job.name, job.command) for job in again.jobs]


@given(st.lists(YAML_LINE, max_size=4), st.sampled_from(["", "command: x\nschedule: '@daily'\n"]))
def test_yaml(lines, start):
    if file := read(read_yaml, (start + "\n".join(lines)).encode(errors="surrogateescape")):
        assert all(job.name and job.command for job in file.jobs)


@given(mixture(*"0139.-+ dhms", "ms", "inf", "nan", "²", "e9"))
def test_duration(text):
    assert 0 <= (outcome(parse_duration, text, "it") or 0) < float("inf")


def test_a_duration_that_may_be_in_months_is_refused():
    for text in ("1M", "1d6M", "1Y2M", "1mm"):
        with pytest.raises(Failure, match="minutes or months"):
            parse_duration(text, "it")
    assert [parse_duration(text, "it") for text in ("1m", "1H30M", "1M30S", "2D")] == [60, 5400, 90, 172800]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-1 hour", "2027-03-28T11:00"),
        ("+90min", "2027-03-28T13:30"),
        ("now - 2h", "2027-03-28T10:00"),
        ("24 Hours ago", "2027-03-27T11:00"),
        ("1 day ago", "2027-03-27T12:00"),
        ("-1 month", "2027-02-28T12:00"),
        ("tomorrow 5pm", "2027-03-29T17:00"),
        ("2027-02", "2027-02-01T00:00"),
        ("4 March 2027 15:30", "2027-03-04T15:30"),
        ("7:15", "2027-03-28T07:15"),
        *[(text, None) for text in ("1 hour", "10m", "-1M", "-5ms", "-1", "-1:30", "+1 hour ago", "1.5")],
        *[(text, None) for text in ("tomorrow 5", "yesterday -1 hour", "2027-03-04 +2 hours", "3/4/2027")],
    ],
)
def test_a_date_is_read_rightly_or_refused(text, expected):
    berlin = ZoneInfo("Europe/Berlin")
    noon_after_a_clock_change = datetime(2027, 3, 28, 12, tzinfo=berlin).timestamp()
    moment = outcome(parse_date, text, noon_after_a_clock_change, berlin)
    assert (moment and f"{datetime.fromtimestamp(moment, berlin):%FT%H:%M}") == expected


@given(st.floats(0.001, 1e8))
def test_a_printed_duration_reads_back(seconds):
    assert parse_duration(format_duration(seconds), "it") == pytest.approx(seconds, rel=0.05, abs=0.001)


@given(mixture("2027", "03", "14", "9" * 20, *"-/.:T +@", "pm", "March", "UTC", "tomorrow ", " years", " ago"))
def test_date(text):
    assert (outcome(parse_date, text, NOW) or 0) >= 0


@given(mixture("1", "21", "2", "\t", "\n", "\t1\n", "\n1\n"))
def test_a_markers_keys_are_the_last_whole_line_that_ends_in_its_key(text):
    lines = [line.split("\t") for line in text.split("\n")[:-1]]
    *_, expected = [keys for keys in [["1"], *lines] if keys[-1] == "1"]
    assert keys_ending_in("1", text.encode()) == expected
