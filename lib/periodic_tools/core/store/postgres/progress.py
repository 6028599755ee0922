"""Claims and progress of cron jobs that several hosts share. See table.py for the rows.

Whoever inserts the row for a scheduled time has won it. A job's schedule is served up to its
last claim. A late run that stands for more times adds a claim for the last of them, whose
token has a suffix to show that no run belongs to it.

A run of a job with `repeat` counts from the moment of its claim, until it is settled as no run.
Every claimant notes it, winner or not, since release 0.1 claims but does not count here.
"""

import time

from periodic_tools.core.store.postgres.session import Session
from periodic_tools.core.store.postgres.table import UNSYNCED, bytes_array, deletion, plain_array, record_key
from periodic_tools.core.store.progress import CUT_SHORT, LARGEST_LEAD, RAN, Claim, Progress

_PRUNE_EVERY = 3600
_NO_RUN = "'+'::bytea"

# Each of these is about the job called `job`. Times after the horizon come from a wrong clock.
_CLAIMS = "FROM periodic_tools WHERE kind = 'claim' AND name = job"
_LAST_CLAIM = f"(SELECT key {_CLAIMS} AND key <= %(horizon)s ORDER BY key DESC LIMIT 1)"
_SERVED = "(SELECT value FROM periodic_tools WHERE kind = 'served' AND name = job AND value <= %(horizon)s)"
_SUM = "coalesce(sum(encode(value, 'escape')::int8), 0)::int8"
_RUNS = f"SELECT {_SUM} FROM periodic_tools WHERE kind = 'runs' AND name = job"

_PROGRESS = f"""SELECT greatest({_LAST_CLAIM}, {_SERVED}), ({_RUNS})
FROM unnest(%(jobs)s::bytea[]) WITH ORDINALITY AS wanted (job, position) ORDER BY position"""
_SERVE = """INSERT INTO periodic_tools AS old VALUES ('served', %(job)s, '', %(served)s) ON CONFLICT (kind, name, key)
DO UPDATE SET at = now(), value = excluded.value WHERE old.value < excluded.value OR old.value > %(horizon)s"""
_RAISE_RUNS = f"""INSERT INTO periodic_tools AS old
SELECT 'runs', job, '', (%(runs)s - ({_RUNS} AND key <> ''))::text::bytea FROM (SELECT %(job)s::bytea) AS one (job)
WHERE %(runs)s > ({_RUNS}) ON CONFLICT (kind, name, key) DO UPDATE SET at = now(), value = excluded.value"""

_WANTED = """unnest(%(jobs)s::bytea[], %(times)s::bytea[], %(throughs)s::bytea[], %(tokens)s::bytea[],
%(late)s::bool[], %(counted)s::bool[]) WITH ORDINALITY AS wanted (job, time, through, token, late, counted, position)"""
_WINNER = f"(SELECT value {_CLAIMS} AND key = time)"
# Rows are written in one order, so that hosts do not deadlock. A repeated claim writes its row
# again, so that its commit waits for the standby that the first one may not have reached.
_CLAIM = f"""INSERT INTO periodic_tools AS old
SELECT DISTINCT ON (job, time) 'claim', job, time, token FROM {_WANTED}
WHERE token = {_WINNER} OR (time > coalesce({_SERVED}, '') AND NOT (late AND time < coalesce({_LAST_CLAIM}, '')))
ORDER BY job, time, position ON CONFLICT (kind, name, key) DO UPDATE SET at = now() WHERE old.value = excluded.value"""
_CLAIM_THROUGH = f"""INSERT INTO periodic_tools SELECT 'claim', job, through, token || {_NO_RUN} FROM {_WANTED}
WHERE through > time AND token = {_WINNER} ORDER BY job, through ON CONFLICT DO NOTHING"""
_COUNT = f"""INSERT INTO periodic_tools SELECT 'runs', job, time, '1' FROM {_WANTED}
WHERE counted AND length({_WINNER}) = length(token) ORDER BY job, time ON CONFLICT DO NOTHING"""
_VERDICTS = f"""SELECT token = {_WINNER}, CASE WHEN counted THEN ({_RUNS} AND key <> time) ELSE 0 END
FROM {_WANTED} ORDER BY position"""

_COUNT_NO_RUN = """INSERT INTO periodic_tools VALUES ('runs', %(job)s, %(time)s, '0')
ON CONFLICT (kind, name, key) DO UPDATE SET value = excluded.value"""
_WITHDRAW = """DELETE FROM periodic_tools WHERE kind = 'claim' AND name = %(job)s AND key >= %(time)s
AND position(%(token)s IN value) = 1;
DELETE FROM periodic_tools WHERE kind = 'runs' AND name = %(job)s AND key = %(time)s"""

_OLD_CLAIMS = """WHERE kind = 'claim' AND at < now() - interval '1 day' AND (at < now() - interval '400 days' OR (
    SELECT true FROM periodic_tools WHERE kind = 'claim' AND name = old.name AND key > old.key AND key <= %(horizon)s
    LIMIT 1)) LIMIT 200000"""
_OLD_RUNS = "WHERE kind = 'runs' AND key <> '' AND at < now() - interval '2 days'"
_PRUNE = f"""SELECT {UNSYNCED}; {deletion(_OLD_CLAIMS)};
WITH dropped AS ({deletion(_OLD_RUNS)} RETURNING name, value)
INSERT INTO periodic_tools AS old SELECT 'runs', name, '', {_SUM}::text::bytea FROM dropped GROUP BY name ORDER BY name
ON CONFLICT (kind, name, key) DO UPDATE
SET value = (encode(old.value, 'escape')::int8 + encode(excluded.value, 'escape')::int8)::text::bytea"""


class SharedProgress:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._prune_at = 0.0

    def of(self, jobs: list[str]) -> list[Progress | None]:
        rows = self._session.query(_PROGRESS, {"jobs": list(map(record_key, jobs)), "horizon": _horizon()})
        return [Progress(int(served or time.time()), runs) if served or runs else None for served, runs in rows]

    def take_on(self, job: str, other: Progress) -> None:
        values = {"job": record_key(job), "served": _time_key(other.served), "runs": other.runs, "horizon": _horizon()}
        self._session.script(f"{_SERVE}; {_RAISE_RUNS}" if other.runs else f"SELECT {UNSYNCED}; {_SERVE}", values)

    def claim(self, claims: list[Claim]) -> None:
        if not claims:
            return
        if time.monotonic() >= self._prune_at:
            self._session.script(_PRUNE, {"horizon": _horizon()})
            self._prune_at = time.monotonic() + _PRUNE_EVERY
        statements = [_CLAIM]
        if any(claim.through > claim.time for claim in claims):
            statements.append(_CLAIM_THROUGH)
        if any(claim.counted for claim in claims):
            statements.append(_COUNT)
        values = {
            "jobs": bytes_array(record_key(claim.job) for claim in claims),
            "times": bytes_array(_time_key(claim.time) for claim in claims),
            "throughs": bytes_array(_time_key(claim.through) for claim in claims),
            "tokens": bytes_array(claim.token for claim in claims),
            "late": plain_array(claim.late for claim in claims),
            "counted": plain_array(claim.counted for claim in claims),
            "horizon": _horizon(),
        }
        verdicts = self._session.script(";".join([*statements, _VERDICTS]), values)
        for claim, (won, earlier_runs) in zip(claims, verdicts, strict=True):
            claim.won = bool(won)
            claim.earlier_runs = earlier_runs

    def settle(self, claim: Claim, ending: str) -> None:
        values = {
            "job": record_key(claim.job),
            "time": _time_key(claim.time),
            "token": claim.token,
            "served": _time_key(claim.time - 1),
            "horizon": _horizon(),
        }
        if ending == CUT_SHORT and claim.catch_up:  # the claim before it may have been pruned, so say what is served
            self._session.script(f"{_WITHDRAW}; {_SERVE}", values)
        elif ending != RAN and claim.counted:
            self._session.script(_COUNT_NO_RUN, values)


def _time_key(moment: float) -> bytes:
    return b"%012d" % moment


def _horizon() -> bytes:
    return _time_key(time.time() + LARGEST_LEAD)
