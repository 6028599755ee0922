"""Cutting the ready IDs into commands: how many IDs each gets, its number, and its arguments."""

import os
lazy import shlex

from periodic_tools.sched.sizing import AutoSize, FixedSize, argument_room, bytes_needed
lazy from periodic_tools.core.system.spawn import Environment
lazy from periodic_tools.sched.feed import Feed
lazy from periodic_tools.sched.group import Group
lazy from periodic_tools.sched.settings import BatchSettings


class Command:
    __slots__ = ("argv", "group", "number")

    def __init__(self, group: Group, number: int, argv: list[bytes]) -> None:
        self.group = group
        self.number = number  # for {#}
        self.argv = argv  # as for slot 1


class CommandMaker:
    def __init__(self, settings: BatchSettings, feed: Feed, environment: Environment) -> None:
        self.sizer = AutoSize(settings.rules.timeout) if settings.batch == "auto" else FixedSize(settings.batch_size)
        self._settings = settings
        self._feed = feed
        self._room = argument_room(environment) if settings.batch else 0
        self._made = 0

    def next(self, size: int) -> Command | None:
        """The feed has ready IDs. None if those that came next were withdrawn."""
        group = self._feed.take(size)
        if not group.ids:
            return None
        command = self._build(group)
        while len(group.ids) > 1 and (needed := bytes_needed(command.argv)) > self._room:
            fitting = max(1, len(group.ids) * self._room // needed)
            self._feed.ready.put_back(group.part(fitting))
            group = group.part(0, fitting)
            command = self._build(group)
        self._made += 1
        return command

    def for_group(self, group: Group) -> Command:
        command = self._build(group)
        self._made += 1
        return command

    def quoted(self, command: Command) -> bytes:
        """As a line that a shell would run."""
        settings = self._settings
        if settings.evaluates:
            return command.argv[0] + b"\n"
        params = command.group.params[0] if command.group.params else {}
        pairs = [f"{name.decode()}={shlex.quote(os.fsdecode(value))}" for name, value in params.items()]
        prefix = [] if settings.code is None else ["bash", "-c", settings.code, "pp_sched"]
        return os.fsencode(" ".join([*pairs, shlex.join([*prefix, *map(os.fsdecode, command.argv)])]) + "\n")

    def _build(self, group: Group) -> Command:
        """Under --resume, {#} follows the input, so that a later run does not reuse the numbers of an earlier one."""
        counts_commands = self._settings.batch and not self._settings.journal
        number = self._made + 1 if counts_commands else group.numbers[0]
        return Command(group, number, [b""] if group.fault else self._settings.template.arguments(group.ids, number, 1))
