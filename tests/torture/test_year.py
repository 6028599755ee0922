from zoneinfo import ZoneInfo

import pytest
from oracle import ZONES, scan, walls
from rig import SCALE

from periodic_tools.core.calendar.schedule import parse_schedule
from periodic_tools.core.calendar.timetable import Appointment, Timetable

START = 1_798_761_600  # 2027-01-01 UTC
END = START + 365 * 86400
if SCALE < 1:  # March alone, which has a clock change
    START += 59 * 86400
    END = START + 31 * 86400
SCHEDULES = ["0 0 *", "15 1 *", "15 2 *", "30,59 23 5-6", "0 1-3 SUN", "*/20 * *", "15 */2 *"]


@pytest.mark.parametrize("zone", ZONES[: max(1, round(20 * SCALE))])
def test_a_year_of_the_daemons_timetable(zone):
    timetable, fired = Timetable(START, 0), {text: [] for text in SCHEDULES}
    for text in SCHEDULES:
        timetable.add(Appointment(text, parse_schedule("{} {} * * {}".format(*text.split()), ZoneInfo(zone), 0)), START)
    while (now := timetable.next_start()) < END:
        for entry, slot in timetable.due(now + 0.01):
            fired[entry.name].append(slot)
    minutes = walls(zone, START, END)
    assert fired == {text: scan(minutes, *text.split()) for text in SCHEDULES}
