"""The calls that run no job: --dry-run, --done and --forget."""

import os
lazy from collections.abc import Iterator

from periodic_tools.sched.commands import CommandMaker
from periodic_tools.sched.endings import JOB_FAILED
from periodic_tools.sched.feed import Feed
from periodic_tools.sched.inputs import Input, open_input
from periodic_tools.sched.records import LINES
from periodic_tools.sched.tally import BatchTally
lazy from periodic_tools.sched.group import Group
lazy from periodic_tools.sched.journals import OpenJournal
lazy from periodic_tools.sched.settings import BatchSettings
lazy from periodic_tools.sched.workshop import BatchWorkshop

_QUICK = 0.001  # what a dry run supposes that a command takes
_AT_ONCE = 10_000


def answer(workshop: BatchWorkshop, settings: BatchSettings) -> None:
    if settings.journal is None:
        _print_commands(workshop, settings, None)
        return
    if settings.forgets and _is_empty(OpenJournal(settings.journal, settings, read_only=True)):
        workshop.warn(f"nothing is forgotten: {settings.journal} records no ID")
        return
    opened = OpenJournal(settings.journal, settings, read_only=not settings.forgets)
    try:
        if settings.dry_run:
            _print_commands(workshop, settings, opened)
        elif settings.forgets:
            _forget(workshop, settings, opened)
        else:
            separator = settings.separator or LINES
            for ids in opened.journal.done_ids():
                _print(workshop, separator.join([*ids, b""]))
    finally:
        opened.close()


def _is_empty(opened: OpenJournal) -> bool:
    """A mistyped name must not make a new journal, and seem to have worked."""
    try:
        return not any(opened.journal.done_ids())
    finally:
        opened.close()


def _forget(workshop: BatchWorkshop, settings: BatchSettings, opened: OpenJournal) -> None:
    input = open_input(settings, workshop.loop, workshop.console.warn)
    ids = list(dict.fromkeys(id for group in _groups(workshop, input) for id in group.ids))
    portions = [ids[start : start + _AT_ONCE] for start in range(0, len(ids), _AT_ONCE)]
    unknown: list[bytes] = []
    for portion in portions:
        done = opened.journal.done_among(portion)
        unknown += [id for id in portion if id not in done]
    opened.journal.forget(iter(portions))
    if unknown:
        example = os.fsdecode(unknown[0][:100])
        workshop.warn(f"{len(unknown)} of {len(ids)} IDs were not recorded, such as '{example}'; see --done")


def _print_commands(workshop: BatchWorkshop, settings: BatchSettings, opened: OpenJournal | None) -> None:
    feed = Feed(open_input(settings, workshop.loop, workshop.console.warn), BatchTally())
    maker = CommandMaker(settings, feed, workshop.environment)

    def print_ready(at_end: bool) -> None:
        lines = []
        while feed.ready.count >= (1 if at_end else maker.sizer.wanted):
            command = maker.next(maker.sizer.size(feed.waiting, settings.jobs))
            if command:
                maker.sizer.learn(len(command.group.ids), _QUICK)
                lines.append(maker.quoted(command))
        _print(workshop, b"".join(lines))

    for group in _groups(workshop, feed.input):
        done = opened.journal.done_among(group.ids) if opened else None
        if done and opened and (warning := opened.warning_for_skip()):
            workshop.warn(warning)
        feed.ready.add(group.without(done) if done else group)
        print_ready(at_end=False)
    print_ready(at_end=True)


def _groups(workshop: BatchWorkshop, input: Input) -> Iterator[Group]:
    """The IDs of the good lines. The others are reported."""
    while not input.exhausted and not workshop.console.stdout.failure:
        if not input.waiting:
            workshop.loop.wait()
        for group in input.take():
            if group.fault:
                workshop.warn(group.fault)
                workshop.status = JOB_FAILED
            elif group.ids:
                yield group
    if input.failure:
        workshop.halt(input.failure)


def _print(workshop: BatchWorkshop, text: bytes) -> None:
    if text:
        workshop.console.stdout.print([text], len(text))
    if workshop.console.stdout.crowded:
        workshop.console.drain()
