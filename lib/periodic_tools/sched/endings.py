"""How a batch and its jobs can end, in pp_sched and the shell library alike."""

from periodic_tools.core.jobs.result import ABORTED, EXPIRED, FAILED, OK, UNDISPATCHED, UNFINISHED

# A batch's exit statuses.
IDLE_TIMEOUT = 81
TOTAL_TIMEOUT = 82
STOPPED_BY_USR1 = 83
STOPPED_BY_SIGNAL = 84
JOB_FAILED = 123

OUTCOMES = (OK, FAILED, UNFINISHED, UNDISPATCHED, EXPIRED, ABORTED)  # in the order of a final callback's lists
