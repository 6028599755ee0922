"""Periods, schedules, zones, dates and durations. Pure: the present is always an argument."""
