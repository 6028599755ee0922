"""The daemon's way to one store: on a thread, and through its outages.

Every run comes here first, to claim its scheduled time and take its job's locks. Requests that
come together share their round trips. The claim comes first, so a skip is counted by one
replica only.

If a database is away, a request is tried again each second, until it is five minutes old or
the job's next one comes. So is one that we lack descriptors or memory for, but only for 30 s
if no run could free any. If this host's own store fails otherwise, as on a full disk, the run
goes ahead, since it may be what cleans that disk. It then has a spare lock, which needs no disk.

A run that has ended waits for its record in `write`. That wait is short: there is none while a
database is known to be away, and it ends when the store has been silent for two seconds.
"""

import time
from collections import deque
from functools import partial
lazy from collections.abc import Callable

from periodic_tools.core.calendar.timetable import LATEST_START
from periodic_tools.core.errors import Failure
from periodic_tools.core.jobs.runner import SHORTAGE_PATIENCE
from periodic_tools.core.store.holders import describe
from periodic_tools.core.store.local.spare_locks import EarlierSpareLocks, take_spare_lock
from periodic_tools.core.system.loop import Loop, Timer, ignore
from periodic_tools.core.system.start_failures import is_shortage
from periodic_tools.core.system.threads import Clerk, start_thread
lazy from periodic_tools.core.jobs.outlet import OnWritten
lazy from periodic_tools.core.store.base import Lock, Store
lazy from periodic_tools.core.store.progress import Claim
lazy from periodic_tools.cron.log import DaemonLog

_RETRY = 1
_WRITE_PATIENCE = 2
_COMPLAINT_PAUSE = 60
_SHARED_AT_ONCE = 100  # requests in one round trip
_LOCAL_AT_ONCE = 16  # so few that jobs already run while we prepare the next


class Request:
    """One run's need for its claim and its locks."""

    def __init__(
        self,
        job: str,
        claim: Claim | None,
        lock_names: list[str],
        *,
        must_win: bool,
        on_answer: Callable[[Failure | None], object],
        on_loss: Callable[[str], object] = ignore,
    ) -> None:
        self.job = job
        self.claim = claim  # None for a run by hand, which does not wait for a store that is away
        self.lock_names = lock_names
        self.must_win = must_win and claim is not None
        self.on_answer = on_answer
        self.on_loss = on_loss  # of its locks
        self.locks: list[Lock] = []
        self.locked_out = False
        self.holders = ""
        self.shortage: Failure | None = None  # why this try must be repeated
        self.store: Store | None = None  # the session that has its locks
        self.made = time.monotonic()
        self.reported = False

    @property
    def won(self) -> bool:
        return not self.must_win or bool(self.claim and self.claim.won)


class Desk:
    def __init__(
        self,
        loop: Loop,
        log: DaemonLog,
        connect: Callable[[], Store],
        *,
        shared: bool = False,
        inline: bool = False,
        before_claims: Callable[[Store], object] = ignore,
    ) -> None:
        """Other hosts use a `shared` store too. An `inline` one never blocks. `before_claims` runs on the thread."""
        self.clerk = Clerk(loop, inline)
        self.shared = shared
        self.earlier_spares = EarlierSpareLocks()
        self._before_claims = before_claims
        self._loop = loop
        self._log = log
        self._connect = connect
        self._inline = inline
        self._store: Store | None = None
        self._refusal: Failure | None = None  # of the last try to connect
        self._connect_at = 0.0
        self._waiting: list[Request] = []
        self._asking: list[Request] = []
        self._holding: set[Request] = set()
        self._releasing: dict[Store, list[Lock]] = {}
        self._unsettled: deque[tuple[Claim, str]] = deque()
        self._scheduled = False
        self._last_complaint = ""
        self._complained_at = 0.0
        self._writers: deque[OnWritten] = deque()  # those that still wait, in the order of their writes
        self._write_timer: Timer | None = None
        self._heard_at = 0.0  # when a write was last answered, or the present wait began
        self._silence: Failure | None = None  # set from the end of our patience until a write is answered

    @property
    def busy(self) -> bool:
        return bool(self.backlog)

    @property
    def backlog(self) -> int:
        return self.clerk.unanswered + len(self._waiting) + len(self._releasing)

    def store(self) -> Store:
        """On the thread. It connects again after a loss, at most once a second."""
        if self._store and not self._store.lost:
            return self._store
        if self._refusal and time.monotonic() < self._connect_at:
            raise type(self._refusal)(str(self._refusal))
        try:
            store = self._connect()
        except Failure as failure:
            self._refusal = failure
            self._connect_at = time.monotonic() + _RETRY
            raise
        self._store = store
        store.on_loss(lambda: self._loop.post(lambda: self._lost(store)))
        return store

    def ask[Answer](
        self,
        task: Callable[[Store], Answer],
        on_answer: Callable[[Answer], object] = ignore,
        on_failure: Callable[[Failure], object] | None = None,
    ) -> None:
        self.clerk.ask(lambda: task(self.store()), on_answer, on_failure or self.complain)

    def ask_last(self, task: Callable[[Store], object]) -> None:
        """There will be no later try, so connect even if the last try was refused a moment ago."""

        def connect_now() -> None:
            self._connect_at = 0.0

        self.clerk.do(connect_now)
        self.ask(task)

    def complain(self, failure: Failure) -> None:
        """An outage or a full disk must not flood the log too."""
        now = time.monotonic()
        if str(failure) != self._last_complaint or now >= self._complained_at + _COMPLAINT_PAUSE:
            self._last_complaint = str(failure)
            self._complained_at = now
            self._log.say("error", "store_failed", failure)

    def report_trouble(self, failure: Failure) -> None:
        """`complain`, on the thread."""
        self._loop.post(partial(self.complain, failure))

    def report_unstored(self, job: str, failure: Failure) -> None:
        """On the thread, for a part of a run's record that will not be tried again."""
        self._loop.post(lambda: self._log.say("error", "not_stored", f"its result is not stored: {failure}", job))

    def write(self, task: Callable[[Store], object], then: OnWritten) -> None:
        """`then` is called once: when the task is done, or with the reason why we wait for it no longer."""
        if self._inline:
            self.ask(task, lambda answer: then(None), then)
            return
        if not self._writers:
            self._heard_at = time.monotonic()
        self._writers.append(then)
        self.ask(task, lambda answer: self._written(then, None), partial(self._written, then))
        if trouble := self._trouble():
            self.stop_waiting(trouble)
        elif not self._write_timer:
            self._write_timer = self._loop.after(_WRITE_PATIENCE, self._check_patience)

    def stop_waiting(self, reason: Failure) -> None:
        """The writes themselves stay in line."""
        while self._writers:
            self._writers.popleft()(reason)

    def request(self, request: Request) -> None:
        self._waiting.append(request)
        self._send_in(0)

    def settle(self, claim: Claim, ending: str) -> None:
        """The next `settle_claims` writes it."""
        self._unsettled.append((claim, ending))

    def settle_claims(self, store: Store) -> None:
        """On the thread. A run that an outage cut short must be settled later, or it would count as served."""
        while self._unsettled:
            claim, ending = self._unsettled.popleft()
            try:
                store.settle(claim, ending)
            except Failure as failure:
                if store.lost:
                    self._unsettled.appendleft((claim, ending))
                    raise
                self.report_unstored(claim.job, failure)

    def release(self, request: Request) -> None:
        """After whatever has been asked so far."""
        self._holding.discard(request)
        if request.store:
            self._releasing.setdefault(request.store, []).extend(request.locks)
            if self.shared:  # the runs that end together share a round trip
                self._loop.soon(self._release_together)
            else:
                self._release_together()
            self._close_if_unused(request.store)

    def withdraw_requests(self, failure: Failure) -> None:
        waiting = self._waiting
        self._waiting = []
        for request in waiting:
            request.on_answer(failure)

    def close(self) -> None:
        if self._store:
            self._store.close()

    def _release_together(self) -> None:
        while self._releasing:
            store, locks = self._releasing.popitem()
            self.clerk.ask(partial(store.release_locks, locks), ignore, self.complain)

    def _trouble(self) -> Failure | None:
        """Why a write cannot be expected soon."""
        if self._store is None:
            return self._refusal
        return Failure(self._store.lost) if self._store.lost else self._silence

    def _written(self, then: OnWritten, failure: Failure | None) -> None:
        self._heard_at = time.monotonic()
        self._silence = None
        if self._writers and self._writers[0] is then:
            self._writers.popleft()
            then(failure)

    def _check_patience(self) -> None:
        self._write_timer = None
        if not self._writers:
            return
        left = self._heard_at + _WRITE_PATIENCE - time.monotonic()
        if left > 0:
            self._write_timer = self._loop.after(left, self._check_patience)
        else:
            self._silence = Failure(f"the store has not answered for {_WRITE_PATIENCE}s")
            self.stop_waiting(self._silence)

    def _send_in(self, seconds: float) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._loop.after(seconds, self._send)

    def _send(self) -> None:
        self._scheduled = False
        if self._waiting and not self._asking:
            count = _SHARED_AT_ONCE if self.shared else _LOCAL_AT_ONCE
            self._asking = self._waiting[:count]
            del self._waiting[:count]
            self.ask(self._claim_and_lock, self._answered, self._failed)

    def _claim_and_lock(self, store: Store) -> Store:
        """On the thread."""
        if self.shared:
            self.settle_claims(store)
            self._before_claims(store)
            _claim(store, self._asking)
            _lock(store, self._asking)
            return store
        try:
            self._before_claims(store)
        except Failure as failure:
            self.report_trouble(failure)
        for request in self._asking:
            request.shortage = self._serve_locally(store, request)
        return store

    def _serve_locally(self, store: Store, request: Request) -> Failure | None:
        """Returns why it must wait. A failure that is no shortage costs no other step, and no other job."""
        try:
            _claim(store, [request])
        except Failure as failure:
            if is_shortage(failure):
                return failure
            request.must_win = False
            self.report_trouble(failure)
        try:
            self._lock_locally(store, request)
        except Failure as failure:
            return failure
        return None

    def _lock_locally(self, store: Store, request: Request) -> None:
        if holder := self.earlier_spares.holder(request.lock_names):
            request.locked_out = True
            request.holders = describe([holder])
            return
        try:
            _lock(store, [request])
        except Failure as failure:
            if is_shortage(failure):
                raise
            self.report_trouble(failure)
            if not request.locked_out:
                request.locks = list(map(take_spare_lock, request.lock_names))

    def _answered(self, store: Store) -> None:
        if store.lost:
            self._failed(Failure(store.lost))
            return
        requests = self._take_asking()
        postponed = [request for request in requests if request.shortage]
        shortage = postponed[0].shortage if postponed else None
        for request in requests:
            if request.locks:
                request.store = store
                self._holding.add(request)
            if not request.shortage:
                request.on_answer(None)
        if shortage:
            self._try_again(postponed, shortage)
        else:
            self._send()

    def _failed(self, failure: Failure) -> None:
        self._try_again(self._take_asking(), failure)

    def _try_again(self, requests: list[Request], failure: Failure) -> None:
        requests += self._waiting
        newest = {request.job: request for request in requests if request.claim}
        self._waiting = []
        for request in requests:
            request.locks = []  # a lock is only ever dropped here with its session
            claim = request.claim
            age = time.monotonic() - request.made
            is_stale = age > LATEST_START and not (claim and claim.catch_up)
            is_hopeless = request.shortage and not self._holding and age > SHORTAGE_PATIENCE  # no run will free any
            is_overtaken = claim and newest[request.job] is not request
            if is_stale or is_hopeless or is_overtaken or (self.shared and not claim):
                request.on_answer(failure)
                continue
            self._waiting.append(request)
            if not request.reported:
                request.reported = True
                self._log.say("error", "delayed", f"cannot start yet: {failure}", request.job)
        self._send_in(_RETRY)

    def _take_asking(self) -> list[Request]:
        requests = self._asking
        self._asking = []
        return requests

    def _lost(self, store: Store) -> None:
        self._log.say("error", "store_failed", store.lost)
        for request in [each for each in self._holding if each.store is store]:
            request.on_loss(str(store.lost))
        self._close_if_unused(store)

    def _close_if_unused(self, store: Store) -> None:
        """At once, and not behind a reconnect, or its guard would end the host's own jobs too."""
        if store.lost and not any(request.store is store for request in self._holding):
            start_thread(store.close)


def _claim(store: Store, requests: list[Request]) -> None:
    claims = [request.claim for request in requests if request.claim]
    if claims:
        store.claim(claims)


def _lock(store: Store, requests: list[Request]) -> None:
    winners = [request for request in requests if request.won]
    names = [name for request in winners for name in request.lock_names]
    locks = iter(store.try_locks(names) if names else [])
    for request in winners:
        taken = [next(locks) for _ in request.lock_names]
        request.locks = [lock for lock in taken if lock]
        request.locked_out = not all(taken)
        if request.locked_out and not store.shared:  # it may be a killed run's daemon, which someone must end
            request.holders = describe(store.holders(request.lock_names[0]))
