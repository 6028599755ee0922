"""pp_cron as a client: --status, --check, --history, --logs, and the commands for a running daemon.

With --state or --store we read that store ourselves, or ask the daemon that has it. Otherwise we ask
the only daemon; if there is none, PERIODIC_STORE may still answer.
"""

import os
lazy from typing import Any

from periodic_tools.core import cli
from periodic_tools.core.errors import Failure, warn
lazy from periodic_tools.core.cli import Arguments
lazy from periodic_tools.core.history.check import report_check
lazy from periodic_tools.core.history.entries import parse_entry
lazy from periodic_tools.core.history.listing import NamedEntry, most_runs, show_runs
lazy from periodic_tools.core.store import open_store, store_url
lazy from periodic_tools.core.store.base import Store
lazy from periodic_tools.cron.catalog import set_paused
lazy from periodic_tools.cron.client import ask_daemon, find_daemon, running_daemons
lazy from periodic_tools.cron.inquiry import stored_inquiry
lazy from periodic_tools.cron.status import format_status


def report(mode: str, options: Arguments) -> int:
    request = _request(mode, options)
    needs_daemon = mode in ("--run", "--stop") or options["--follow"]
    path = options["--socket"] or _choose_daemon(mode, options, needs_daemon)
    if path is None and not needs_daemon and (store := _open_store(options)):
        try:
            answer = _ask_store(store, request, options["--state"])
        finally:
            store.close()
    elif path is None:
        raise Failure("no pp_cron of yours is running; give its --socket, or the --state or --store that it had")
    else:
        answer = ask_daemon(path, request)
    status = _show(mode, answer, request, options["--json"])
    if mode == "--status" and path is None and options["--state"] and not options["--json"]:
        cli.emit("\nNo running pp_cron was found. This is what the last one left.\n")
    return status


def _choose_daemon(mode: str, options: Arguments, needs_daemon: bool) -> str | None:
    """Its socket. A daemon knows what its --state does not, such as that a changed file was refused."""
    state = options["--state"]
    url = options["--store"]
    if (state or url) and not (needs_daemon or (state and mode in ("--status", "--check"))):
        return None
    if not (state or url):
        return find_daemon()
    for daemon in running_daemons():
        is_meant = daemon.state == os.path.realpath(state) if state else daemon.store == url
        if is_meant and (daemon.is_serving or needs_daemon):
            return daemon.socket_path
    if needs_daemon:
        place = f"--state {state}" if state else "that --store"
        raise Failure(f"no pp_cron is running with {place}; if it has a --socket, give that")
    return None


def _request(mode: str, options: Arguments) -> dict[str, Any]:
    if mode in ("--status", "--check"):
        return {"action": "status"}
    if mode == "--history":
        most = most_runs(options["--last"])
        return {"action": "history", "name": next(iter(options["PATH"]), None), "most": most}
    wait = options["--wait"] or options["--follow"] or mode == "--stop"
    return {"action": mode.removeprefix("--"), "name": options[mode], "wait": wait, "failed": options["--failed"]}


def _open_store(options: Arguments) -> Store | None:
    url = store_url(options["--store"])
    return open_store(url, options["--state"] or "") if url or options["--state"] else None


def _ask_store(store: Store, request: dict[str, Any], state: str | None) -> dict[str, Any]:
    inquiry = stored_inquiry(store, f"--state {state}" if state and not store.shared else "this store")
    if request["action"] not in ("pause", "unpause"):
        return inquiry.answer(request)
    set_paused(store, inquiry.listing(request["name"]).name, request["action"] == "pause")
    return {}


def _show(mode: str, answer: dict[str, Any], request: dict[str, Any], as_json: bool) -> int:
    if mode == "--check":
        return _check(answer, as_json)
    if mode == "--status" and as_json:
        cli.emit_json(answer)
    elif mode == "--status":
        cli.emit(format_status(answer))
    elif mode == "--history":
        show_runs(answer["entries"] if "entries" in answer else _entries(answer["runs"]), request["most"], as_json)
    elif "output" in answer:  # a daemon streams it instead
        cli.emit_bytes(answer["output"])
    if answer.get("remark"):
        warn(answer["remark"])
    return int(answer["status"]) if mode == "--run" else 0


def _entries(runs: list[list[str]]) -> list[NamedEntry]:
    return [(name, entry) for name, line in runs if (entry := parse_entry(line.removesuffix("\n")))]


def _check(status: dict[str, Any], as_json: bool) -> int:
    if "store_error" in status:
        raise Failure(status["store_error"])
    jobs = status["jobs"]
    problems = {state: [job["name"] for job in jobs if job["state"] == state] for state in ("failed", "overdue")}
    problems["refused"] = ["a changed file; see the log"] if status["bad_files"] else []
    return report_check(len(jobs), "job", problems, as_json)
