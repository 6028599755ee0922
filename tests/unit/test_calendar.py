from zoneinfo import ZoneInfo

from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import HOURS, MINUTES, WEEKDAYS, ZONES, changes, scan, walls

from periodic_tools.core.calendar.period import parse_frequency
from periodic_tools.core.calendar.schedule import Every, parse_schedule
from periodic_tools.core.calendar.timetable import Entry, Timetable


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


@given(
    one_of(ZONES),
    one_of(["hour", "day", "week", "month", "quarter", "year", "15m", "6h", "5h", "2d", "30 2 * * *", "*/20 * * * *"]),
    st.integers(0, 86400),
    st.data(),
)
def test_a_period_is_one_stretch_with_one_key(set_zone, zone, frequency, second, data):
    set_zone(zone)
    now = data.draw(one_of(changes(zone, 2027))) + second
    frequency = parse_frequency(frequency)
    start, end = frequency.start(now), frequency.next_start(now)
    assert start <= now < end
    assert frequency.key(start) == frequency.key(now) == frequency.key(end - 1)
    assert frequency.key(now) not in (frequency.key(start - 1), frequency.key(end))


@given(st.lists(st.tuples(st.floats(0, 90), one_of([0, 0, 0, -5, -600, 70, 86400])), max_size=15))
def test_no_slot_fires_twice_across_small_steps_back(moves):
    now, monotonic, fired = 1.8e9, 0, []
    timetable = Timetable(now, monotonic)
    timetable.add(Entry("job", parse_schedule("*/10 * * * * *", None, 0)), now)
    for elapsed, step in moves:
        now, monotonic = now + elapsed + step, monotonic + elapsed
        assert abs(timetable.notice_step(now, monotonic) - step) < 0.01
        due = [slot for _, slot in timetable.due(now)]
        assert len(due) <= 1
        fired += due
    assert fired == sorted(set(fired))


@given(st.integers(1, 100), st.lists(st.floats(0, 500), max_size=20))
def test_every_does_not_drift(interval, delays):
    timetable = Timetable(1000.5, 0)
    timetable.add(Entry("job", Every(interval, None)), 1000.5)
    for delay in delays:
        ((_, slot),) = timetable.due(timetable.next_start() + delay)
        assert (slot - 1000) % interval == 0
