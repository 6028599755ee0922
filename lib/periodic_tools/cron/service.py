"""What the daemon does for its socket and its HTTP server.

Reports are put together on the servers' threads, which only read, so that no job waits for
one. Whatever changes something is handed to the loop.
"""

import os
import time
from queue import Empty, SimpleQueue
lazy from collections.abc import Callable
lazy from typing import Any

from periodic_tools.core.errors import Failure
from periodic_tools.core.jobs.capture import STDOUT
from periodic_tools.cron import catalog
from periodic_tools.cron.planner import Occasion
lazy from periodic_tools.core.store.base import Store
lazy from periodic_tools.core.store.memory import MemoryStore
lazy from periodic_tools.cron.control import Caller
lazy from periodic_tools.cron.daemon import Daemon
lazy from periodic_tools.cron.inquiry import Inquiry
lazy from periodic_tools.cron.job import Job

_PATIENCE = 10


class Service:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._loop = daemon.site.loop
        self._books = daemon.site.books

    def serve(self, request: dict[str, Any], caller: Caller) -> None:
        try:
            action = self._action(request, caller)
        except Failure as failure:
            refusal = failure
            self._loop.post(lambda: caller.refuse(refusal))
        else:
            self._loop.post(action)

    def status(self, private: bool) -> dict[str, object]:
        request = {"action": "status"}
        try:
            status = self._inquiry(self._ask_store).answer(request, private)
        except Failure as failure:  # the plan and the runs in progress are still worth showing
            status = self._inquiry(lambda task: task(MemoryStore(""))).answer(request, private)
            status["store_error"] = str(failure)
        daemon = self._daemon
        status["pid"] = os.getpid()
        status["reload_errors"] = daemon.reload_errors
        status["bad_files"] = daemon.bad_files
        status["passed_over"] = [{"path": path, "reason": reason} for path, reason in daemon.passed_over]
        return status

    def _action(self, request: dict[str, Any], caller: Caller) -> Callable[[], object]:
        """Do the reading now, and return what is left for the loop."""
        action = request.get("action")
        name = request.get("name")
        if action == "introduce":
            introduction = self._introduction()
            return lambda: caller.answer(introduction)
        if action == "status":
            status = self.status(private=True) | {"paths": self._daemon.sources.paths}
            return lambda: caller.answer(status)
        if action == "history":
            runs = self._inquiry(self._ask_store).answer(request)["entries"]
            lines = [[job, os.fsdecode(entry.line())] for job, entry in runs]
            return lambda: caller.answer({"runs": lines})
        if action == "logs":
            return self._logs(str(name), request, caller)
        job = self._job(str(name))
        if action == "run":
            return lambda: self._run(job, caller, bool(request.get("wait")))
        if action == "stop":
            return lambda: self._stop(job, caller)
        if action in ("pause", "unpause"):
            self._ask_store(lambda store: self._pause(store, job, action == "pause"))
            return lambda: self._tell_pause(job, action, caller)
        raise Failure("the daemon is of another release; restart it")

    def _introduction(self) -> dict[str, object]:
        """It has the store's URL, so it is for our owner's socket alone."""
        daemon = self._daemon
        files = {job.path for job in list(daemon.planner.jobs.values())}
        return {
            "operands": daemon.sources.paths,
            "files": [os.path.realpath(self._books.absolute(path)) for path in files],
            "state": self._books.state_folder,
            "store": self._books.url,
            "serving": daemon.is_serving,
        }

    def _job(self, name: str) -> Job:
        """A job that a reload has removed may still be running."""
        running = (run.job for run in list(self._daemon.active) if run.job.name == name)
        job = self._daemon.planner.jobs.get(name) or next(running, None)
        if job is None:
            raise Failure(f"there is no job called '{name}'")
        return job

    def _inquiry(self, ask: Callable[[Callable[[Store], Any]], Any]) -> Inquiry:
        daemon = self._daemon
        active = [run.job for run in list(daemon.active)]
        jobs = daemon.planner.jobs | {job.name: job for job in active if job.name not in daemon.planner.jobs}
        listings = {name: daemon.recall.listing(job) for name, job in jobs.items()}
        if self._books.archive.shared:  # other hosts may have other jobs
            listings |= {
                name: each for name, each in (ask(catalog.read_catalogs) or {}).items() if name not in listings
            }
        return Inquiry(ask, listings, {job.name: daemon.site.tallies[job.name].running for job in active})

    def _ask_store(self, task: Callable[[Store], Any]) -> Any:
        """Through the archive's desk, so that the answer has all that has happened so far."""
        answers: SimpleQueue[Any] = SimpleQueue()
        self._loop.post(lambda: self._books.archive.ask(task, answers.put, answers.put))
        try:
            answer = answers.get(timeout=_PATIENCE)
        except Empty:
            raise Failure(f"the daemon or its store has not answered for {_PATIENCE}s") from None
        if isinstance(answer, Failure):
            raise answer
        return answer

    def _logs(self, name: str, request: dict[str, Any], caller: Caller) -> Callable[[], object]:
        """With `wait`, it follows the newest run that is going on here."""

        def follow_or_answer() -> None:
            runs = [run for run in self._daemon.active if run.job.name == name and request.get("wait")]
            if runs:
                run = max(runs, key=lambda each: each.scheduled)
                caller.send_output(STDOUT, run.tail.text())
                run.followers.add(caller, to_the_end=True)
            elif isinstance(output, Failure):
                caller.refuse(output)
            else:
                caller.send_output(STDOUT, output)
                caller.answer({})

        output: bytes | Failure
        try:
            output = self._inquiry(self._ask_store).answer(request)["output"]
        except Failure as failure:
            output = failure
        return follow_or_answer

    def _run(self, job: Job, caller: Caller, wait: bool) -> None:
        if self._daemon.site.runner.closed:
            caller.refuse(Failure("the daemon is stopping"))
        else:
            self._daemon.start(job, Occasion(time.time(), None, by_hand=True)).followers.add(caller, wait)

    def _stop(self, job: Job, caller: Caller) -> None:
        """The answer comes when nothing of the runs is left."""

        def ended() -> None:
            if not any(run in self._daemon.active for run in runs):
                caller.answer({})

        runs = [run for run in self._daemon.active if run.job.name == job.name]
        if not runs:
            caller.refuse(Failure(f"{job.name} is not running here"))
        for run in runs:
            run.followers.on_end.append(ended)
        for run in runs:
            run.abort("stopped by hand")

    def _pause(self, store: Store, job: Job, paused: bool) -> None:
        catalog.set_paused(store, job.name, paused)
        self._books.read_pauses(store)

    def _tell_pause(self, job: Job, action: str, caller: Caller) -> None:
        self._daemon.site.log.say("info", f"{action}d", f"{action}d", job.name)
        caller.answer({})
