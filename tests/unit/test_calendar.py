import re
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from itertools import islice, pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim, CronSimError
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import HOURS, MINUTES, WEEKDAYS, ZONES, changes, scan, walls

from periodic_tools.core.calendar.period import iso_time, parse_frequency
from periodic_tools.core.calendar.schedule import Every, parse_schedule
from periodic_tools.core.calendar.timetable import Appointment, Timetable
from periodic_tools.core.errors import Failure

PUBLIC_CASES = Path(__file__).parents[3] / "shared/cases/schedules.tsv"
PERIODS = ["hour", "day", "week", "month", "quarter", "year"]
INTERVALS = ["45s", "7m", "15m", "45m", "90m", "2h", "5h", "6h", "36h", "2d", "2w"]
SCHEDULES = ["30 2 * * *", "0,30 0-3 * * *", "*/20 * * * *", "0 */2 * * *", "0 3 * * mon-fri", "0 0 29 2 *", "@weekly"]


def one_of(choices):
    return st.sampled_from(list(choices))


@settings(max_examples=300)
@given(one_of(ZONES), one_of([2011, 2027]), one_of(MINUTES), one_of(HOURS), one_of(WEEKDAYS), st.booleans(), st.data())
def test_next_run_agrees_with_a_scan(set_zone, zone, year, minute, hour, weekday, local, data):
    day = data.draw(one_of(changes(zone, year)))
    expected = scan(walls(zone, day - 86400, day + 2 * 86400), minute, hour, weekday)
    set_zone(zone if local else "UTC")
    schedule = parse_schedule(f"{minute} {hour} * * {weekday}", None if local else ZoneInfo(zone), 0)
    for moment in range(day + data.draw(st.integers(0, 600)), day + 86400, 601):
        got = schedule.next_after(moment)
        following = next((run for run in expected if run > moment), None)
        assert got == following or (following is None and got >= day + 2 * 86400)


@pytest.mark.skipif(not PUBLIC_CASES.exists(), reason="the cases are not beside this checkout")
def test_agrees_with_the_public_schedule_cases():
    rows = [line.split("\t") for line in PUBLIC_CASES.read_text().splitlines() if not line.startswith("#")]
    assert rows
    for text, start, expected in rows:
        now = datetime.fromisoformat(start).timestamp()
        if expected == "ERROR":
            with pytest.raises(Failure):
                parse_schedule(text, UTC, now)
        else:
            moment = None if expected == "NEVER" else datetime.fromisoformat(expected).timestamp()
            assert parse_schedule(text, UTC, now).next_after(now) == moment, text


def field(first, last, *extras):
    number = st.integers(first, last)
    span = st.tuples(number, number).map(lambda ends: f"{min(ends)}-{max(ends)}")
    stepped = st.builds("{}/{}".format, span | st.just("*"), st.integers(1, 9))
    term = number.map(str) | span | stepped | one_of(["*", *extras])
    return st.lists(term, min_size=1, max_size=2).map(",".join)


def runs(text, start, count, **options):
    schedule = parse_schedule(text, UTC, 0, **options)
    moment = start.replace(tzinfo=UTC).timestamp()
    found = []
    while len(found) < count and (moment := schedule.next_after(moment)):
        found.append(datetime.fromtimestamp(moment, UTC).replace(tzinfo=None))
    return found


@given(
    st.tuples(
        field(0, 59, "5/20"),
        field(0, 23),
        field(1, 31, "L", "LW"),
        field(1, 12, "feb", "Nov-DEC"),
        field(0, 7, "5L", "7L", "1#1", "sun#5", "mon-fri"),
    ).map(" ".join),
    st.datetimes(datetime(2020, 1, 1), datetime(2040, 1, 1)),
)
def test_fields_agree_with_cronsim(text, start):
    try:
        expected = list(islice(CronSim(text, start), 5))
    except CronSimError:  # how it says that a day is in none of the months
        expected = []
    assert runs(text, start, 5, crontab=True) == expected


@given(st.integers(1, 31), st.integers(2020, 2040), st.integers(1, 12))
def test_w_is_the_nearest_workday_in_the_month(day, year, month):
    days = [date(year, month, 1) + timedelta(days=n) for n in range(31)]
    days = [each for each in days if each.month == month]
    workdays = sorted((each for each in days if each.weekday() < 5), key=lambda each: abs(each.day - day))
    found = runs(f"0 0 6 {day}W {month} ? {year}", datetime(year, 1, 1), 2)
    assert [run.date() for run in found] == (workdays[:1] if day <= len(days) else [])


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("50-2 22-2 * * *", "0-2,50-59 0-2,22,23 * * *"),
        ("0 20-4/3 * * *", "0 2,20,23 * * *"),
        ("0 0 30-2 nov-feb *", "0 0 1,2,30,31 1,2,11,12 *"),
        ("0 0 * * fri-mon", "0 0 * * 0,1,5,6"),
        ("0 0 * * 5-0", "0 0 * * 0,5,6"),
        ("0 0 * * 7-2", "0 0 * * 0-2"),
        ("0 0 * * sun-sun", "0 0 * * 0"),
        ("0 0 * * mon/2", "0 0 * * 1,3,5"),
        ("0 0 * January,SEPT Monday-thurs", "0 0 * 1,9 1-4"),
    ],
)
def test_ranges_that_wrap_and_whole_names(text, plain):
    assert runs(text, datetime(2027, 1, 1), 200, crontab=True) == runs(plain, datetime(2027, 1, 1), 200)


def test_a_random_field_is_fixed_by_its_seed():
    def minutes(text, seed):
        return tuple(run.minute for run in runs(text, datetime(2027, 1, 1) - timedelta(seconds=1), 3, seed=seed))

    seeds = [str(number) for number in range(400)]
    assert {minutes("15~45 * * * *", seed) for seed in seeds} == {(minute,) * 3 for minute in range(15, 46)}
    assert {minutes("~/20 * * * *", seed) for seed in seeds} == {(n, n + 20, n + 40) for n in range(20)}


@settings(max_examples=400)
@given(one_of(ZONES), one_of([2011, 2027]), one_of(PERIODS + INTERVALS + SCHEDULES), st.integers(0, 86400), st.data())
def test_a_period_is_one_stretch_with_one_key(set_zone, zone, year, text, second, data):
    set_zone(zone)
    frequency = parse_frequency(text)
    now = data.draw(one_of(changes(zone, 2027 if text in PERIODS else year))) + second + 0.5
    start = frequency.start(now)
    end = frequency.next_start(now)
    assert start <= now < end
    assert frequency.key(start) == frequency.key(now) == frequency.key(end - 1)
    assert frequency.key(now) not in (frequency.key(start - 1), frequency.key(end))
    assert frequency.next_start(frequency.previous_start(now)) == start
    assert re.fullmatch(r"\d[\w+-]+", frequency.key(now)) and re.fullmatch(r"[\w-]+", frequency.name)


@pytest.mark.parametrize("zone", ZONES)
def test_keys_never_repeat_or_go_back(set_zone, zone):
    set_zone(zone)
    for text in [*INTERVALS[1:], *SCHEDULES]:
        frequency = parse_frequency(text)
        for day in changes(zone, 2011) + changes(zone, 2027):
            starts = [frequency.start(day)]
            while starts[-1] < day + 86400:
                starts.append(frequency.next_start(starts[-1]))
            assert all(frequency.key(one) < frequency.key(other) for one, other in pairwise(starts)), text


@given(st.integers(0, 250_000_000_000) | one_of([0, 1_799_020_800]))  # a Monday's midnight starts many periods
def test_no_two_frequencies_share_a_key(set_zone, now):
    set_zone("UTC")
    texts = [*PERIODS, *INTERVALS, *SCHEDULES, "@daily", "CRON_TZ=Asia/Tokyo @daily"]
    assert len({parse_frequency(text).key(now) for text in texts}) == len(texts)


@pytest.mark.parametrize(
    ("name", "follows_days", "spellings"),
    [
        ("hour", False, ["Hourly", "1h", "60m"]),
        ("day", True, [" day ", "1d", "24H"]),
        ("week", True, ["7d", "1w"]),
        ("90m", False, ["1h30m", "1.5h", "5400s", "@every 90m"]),
        ("2w", True, ["14d", "2W"]),
        ("cron-4624f9ab17", False, ["0 3 * * mon-fri", "00  03 ? * 1,2,3,4,5", "0 0 3 * 1-12 Monday-FRIDAY"]),
    ],
)
def test_equivalent_spellings_share_a_name(name, follows_days, spellings):
    frequencies = map(parse_frequency, spellings)
    assert {(each.name, each.follows_days) for each in frequencies} == {(name, follows_days)}


@pytest.mark.parametrize(
    ("text", "now", "starts"),
    [
        ("6h", "2027-03-28T01:00+01:00", ["03-28T06:00:00+02", "03-28T12:00:00+02"]),
        ("2h", "2027-03-28T01:00+01:00", ["03-28T03:00:00+02", "03-28T04:00:00+02"]),
        ("2h", "2027-10-31T01:00+02:00", ["10-31T02:00:00+02", "10-31T04:00:00+01"]),
        ("30m", "2027-10-31T02:10+02:00", ["10-31T02:30:00+02", "10-31T02:00:00+01"]),
        ("5h", "2027-10-31T00:00+02:00", ["10-31T03:00:00+01", "10-31T08:00:00+01"]),
        ("2w", "2027-03-20T00:00+01:00", ["03-29T00:00:00+02", "04-12T00:00:00+02"]),
        ("0 3 * * mon#1", "2027-03-20T00:00+01:00", ["04-05T03:00:00+02", "05-03T03:00:00+02"]),
    ],
)
def test_where_periods_start_in_berlin(set_zone, text, now, starts):
    set_zone("Europe/Berlin")
    frequency = parse_frequency(text)
    first = frequency.next_start(datetime.fromisoformat(now).timestamp())
    assert [iso_time(each)[5:-3] for each in (first, frequency.next_start(first))] == starts


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "unknown frequency"),
        ("20270102", "unknown frequency"),
        ("1M", "minutes or months"),
        ("0h", "from 1s"),
        ("1500ms", "whole seconds"),
        ("6x", "must be a duration"),
        ("0 3 * *", "has 4 fields"),
        ("0 24 * * *", "bad hour"),
        ("0 0 30 2 *", "never runs"),
        ("0~30 3 * * *", "random"),
        ("@reboot", "for ever"),
        ("0 0 3 * * * 2030", "for ever"),
    ],
)
def test_bad_frequencies(text, cause):
    with pytest.raises(Failure, match=cause):
        parse_frequency(text)


def test_a_frequency_refuses_a_zone_that_the_c_library_would_take_for_utc(monkeypatch):
    for zone in ("Europe/Berlin", ":Europe/Berlin", "CET-1CEST,M3.5.0,M10.5.0/3", "<+03>-3", "UTC0", ""):
        monkeypatch.setenv("TZ", zone)
        assert parse_frequency("day").name == "day"
    for zone in ("Europe/Berlim", "europe/berlin", "Europe", "zone.tab", "+3"):
        monkeypatch.setenv("TZ", zone)
        with pytest.raises(Failure, match="unknown time zone in TZ="):
            parse_frequency("day")


@pytest.mark.parametrize(("text", "unwanted"), [("day", "datetime"), ("6h", "typing"), ("0 3 * * mon", "typing")])
def test_a_frequency_loads_no_slow_module(text, unwanted):
    code = f"""if True:
        import sys
        before = set(sys.modules)
        from periodic_tools.core.calendar.period import parse_frequency
        parse_frequency({text!r}).key(0)
        print(*(set(sys.modules) - before))"""
    loaded = subprocess.check_output([sys.executable, "-c", code], env={"TZ": "Europe/Berlin"}, text=True).split()
    assert "periodic_tools.core.calendar.period" in loaded
    assert not {"re", "zoneinfo", unwanted} & set(loaded)


@given(st.lists(st.tuples(st.floats(0, 90), one_of([0, 0, 0, -5, -600, 70, 86400])), max_size=15))
def test_no_scheduled_time_fires_twice_across_small_steps_back(moves):
    now, monotonic, fired = 1.8e9, 0, []
    timetable = Timetable(now, monotonic)
    timetable.add(Appointment("job", parse_schedule("*/10 * * * * *", None, 0)), now)
    for elapsed, step in moves:
        now, monotonic = now + elapsed + step, monotonic + elapsed
        assert abs(timetable.notice_step(now, monotonic) - step) < 0.01
        due = [scheduled for _, scheduled in timetable.due(now)]
        assert len(due) <= 1
        fired += due
    assert fired == sorted(set(fired))


@given(st.integers(1, 100), st.lists(st.floats(0, 500), max_size=20))
def test_every_does_not_drift(interval, delays):
    timetable = Timetable(1000.5, 0)
    timetable.add(Appointment("job", Every(interval, None)), 1000.5)
    for delay in delays:
        ((_, scheduled),) = timetable.due(timetable.next_start() + delay)
        assert (scheduled - 1000) % interval == 0
