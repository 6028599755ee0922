"""Reading crontab(5) files, as Debian's cron, cronie, busybox and supercronic write them.

A line is a comment, an assignment or a job. An assignment holds for the jobs below it. A comment
that starts `# pp_cron:` gives keys to the next job, even if that job is itself commented out.
Where those tools disagree about a line, it gets a warning.
"""

import os
import pwd
import re
from functools import lru_cache
from itertools import takewhile
lazy import shlex
lazy import shutil

from periodic_tools.core.calendar.schedule import parse_schedule
from periodic_tools.core.calendar.terms import MONTH, WEEKDAY, FieldKind
from periodic_tools.core.calendar.zones import find_zone
from periodic_tools.core.errors import Failure
from periodic_tools.core.names import digest
from periodic_tools.core.values import whole_number
from periodic_tools.cron.job import Job, checked_text, checked_variable, file_stem, is_showable
from periodic_tools.cron.jobfile import JobFile

_ASSIGNMENT = re.compile(r"([A-Za-z_][\w.-]*)\s*=\s*(.*)")
_KEYS = re.compile(r"#\s*pp[_-]?cron\s*(?::(?P<keys>.*)|\s\w+=)", re.IGNORECASE)
_FIELD = re.compile(r"(?!~/|[,/#-])[\w*?,/#~-]+", re.ASCII)
_YEAR = re.compile(r"(\*|\?|\d{4})[\d,/-]*")
_DURATION = re.compile(r"(\d+[hms])+")
_TIME = re.compile(r"\d\d?:\d\d\S*")
# No command has these names, so a comment such as `# @daily was too rare` is no job.
_PROSE = re.compile(r"(is|isn't|was|wasn't|were|would|will|used|means|runs|ran|and|or|but|because|instead)[,:]?", re.I)


def read_crontab(text: str, file: JobFile) -> None:
    reader = _CrontabReader(file)
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    for number, line in enumerate(lines, 1):
        try:
            reader.read_line(line.strip(), number)
        except Failure as failure:
            file.refuse(number, failure)
    reader.finish()


class _CrontabReader:
    def __init__(self, file: JobFile) -> None:
        self._file = file
        self._system = file.reading.system
        self._stem = file_stem(file.path)
        self._variables: list[tuple[str, str]] = []
        self._alerts = Job.alerts
        self._settings: dict[str, object] = {"timezone": None}  # what assignments have set, by Job attribute
        self._unused: dict[int, str] = {}  # by line, the variables that no job has followed yet
        self._pending: Job | None = None  # it has keys from comments, and awaits its line
        self._lost: Job | None = None  # its keys went with a comment, and may have been meant for the next job
        self._name_counts: dict[str, int] = {}
        self._is_user: dict[str, bool] = {}

    def read_line(self, line: str, number: int) -> None:
        if not line:
            if self._lost and not self._lost.user:  # a new paragraph ends the doubt, unless rights are at stake
                self._lost = None
        elif line[0] == "#":
            self._read_comment(line, number)
        elif (found := _ASSIGNMENT.match(line)) and not _is_zoned_job(found[1], found[2]):
            self._assign(found[1], found[2], number)
        else:
            self._read_job(line, number)

    def finish(self) -> None:
        if self._pending:
            self._file.refuse(self._pending.line, "no job follows this pp_cron comment")
        if not self._file.jobs:
            return
        for number, name in self._unused.items():
            message = f"{name} has no effect below the last job; move it up (supercronic applies it to the whole file)"
            if name == "CRON_TZ":  # every job would run at another time than its author meant
                self._file.refuse(number, message)
            else:
                self._file.warn(number, message)

    def _read_comment(self, line: str, number: int) -> None:
        if found := _KEYS.match(line):
            if found["keys"] is None:
                raise Failure("a colon is missing; write '# pp_cron: key=value'")
            self._read_keys(found["keys"], number)
        elif (self._pending or self._unused) and _looks_like_job(line.lstrip("# \t")):
            self._lost = self._pending or self._lost
            self._pending = None
            self._unused.clear()

    def _read_keys(self, text: str, number: int) -> None:
        job = self._pending or self._new_job(number)
        self._pending = job
        for word in _shell_words(checked_text(text, "a pp_cron comment")):
            key, equals, value = word.partition("=")
            key = key.lower()
            if not equals:
                shown = f", not '{word}'" if is_showable(word) else ""
                raise Failure(f"write key=value{shown}; quote a value that has spaces")
            if value.endswith(","):
                self._file.warn(number, "a value ends in a comma; only spaces go between keys")
            if key in ("command", "schedule"):
                raise Failure(f"the {key} goes on the job's own line, not in a pp_cron comment")
            if key == "env":
                name, _, value = value.partition("=")
                job.add_variable(name, value)
            else:
                job.set(key, value)

    def _assign(self, name: str, value: str, number: int) -> None:
        if self._pending:
            raise Failure("a pp_cron comment must stand just above its job, below any NAME=value")
        if len(value) > 1 and value[0] == value[-1] and value[0] in "'\"":
            value = value[1:-1]
        self._variables.append(checked_variable(name, value))
        if name == "CRON_TZ":
            self._settings["timezone"] = find_zone(value) if value else None
        elif name == "SHELL":
            self._settings["shell"] = value or Job.shell
        elif name in ("MAILTO", "MAILFROM"):
            self._alerts = self._alerts.copy()
            self._alerts.set(name.lower(), value, name)
            self._settings["alerts"] = self._alerts
        elif name == "PATH" and "$" in value:
            self._file.warn(number, "a crontab does not expand $ in a variable; write each folder of PATH in full")
        elif name == "HOME":
            self._settings["workdir"] = value and os.path.abspath(value)
        elif name == "RANDOM_DELAY":
            minutes = whole_number(value or "0", "RANDOM_DELAY, in minutes,", least=0, most=24 * 60)
            self._settings["jitter"] = minutes * 60.0
        elif name in ("CONTENT_TYPE", "CONTENT_TRANSFER_ENCODING"):
            self._file.warn(number, f"{name} has no effect on mail, which is sent as plain text")
        self._unused[number] = name

    def _new_job(self, number: int) -> Job:
        job = self._file.new_job(number)
        for attribute, value in self._settings.items():
            setattr(job, attribute, value)
        if self._variables:
            job.inherited = self._variables
            job.inherited_count = len(self._variables)
        return job

    def _read_job(self, line: str, number: int) -> None:
        if self._lost and (not self._pending or (self._lost.user and not self._pending.user)):
            self._file.warn(
                number,
                "the pp_cron keys above go with the commented-out job, and not with this one;"
                " if you mean that, start their comment with ##",
            )
        self._lost = None
        job = self._pending or self._new_job(number)
        job.line = number
        self._pending = None
        self._unused.clear()
        line = line.removeprefix("-")  # it tells cronie to log no start, which we do only under --verbose
        length = _schedule_length(line.split(None, 9), self._system)
        before_command = length + 1 if self._system else length
        words = line.split(None, before_command)
        if len(words) <= before_command:
            parts = "a schedule, a user," if self._system else "a schedule,"
            raise Failure(f"expected {parts} and a command, or NAME=value")
        job.schedule = " ".join(words[:length])
        if self._system:
            job.set("user", words[length])
        self._read_command(job, words[-1])
        if not job.name:
            job.name = self._name_for(words)
            job.has_own_name = False
        self._file.add(job, number, crontab=True)

    def _read_command(self, job: Job, text: str) -> None:
        if text.startswith("-"):
            option, *rest = text.split(None, 1)
            if option != "-n" or not rest or rest[0].startswith("-"):
                raise Failure("the only option before a command is -n, which mails its output only if it fails")
            job.set("alert_on", "failure")
            text = rest[0]
        job.command = checked_text(text.replace("\\%", "%"), "the command")
        if "%" in text and "%" in text.replace("\\%", ""):
            self._file.warn(
                job.line,
                "% is a percent sign here, but ends the command in Debian's cron and cronie;"
                " write \\% for a percent sign, or use a pipe for input",
            )
        if "#" in text and _KEYS.search(text):
            self._file.warn(job.line, "a pp_cron comment has no effect after a command; put it on the line above")
        first, *rest = text.split(None, 1)
        if rest and not self._system and self._is_user_and_no_command(first):
            self._file.warn(job.line, f"'{first}' is a user, not a command; a crontab with users needs --system")

    def _is_user_and_no_command(self, word: str) -> bool:
        """Some are both, such as sync and mail."""
        if "/" in word or "=" in word:
            return False
        if word not in self._is_user:
            self._is_user[word] = _has_account(word) and not self._is_on_path(word)
        return self._is_user[word]

    def _is_on_path(self, word: str) -> bool:
        return bool(shutil.which(word, path=dict(self._variables).get("PATH")))

    def _name_for(self, words: list[str]) -> str:
        """State and spool folders are kept under these names, so the way they are made must not change."""
        name = f"{self._stem}-{digest(' '.join(words), 5)}"
        count = self._name_counts.get(name, 0) + 1
        self._name_counts[name] = count
        return name if count == 1 else f"{name}-{count}"


def _shell_words(text: str) -> list[str]:
    if not re.search(r"""['"\\]""", text):  # shlex is slow, and most need none of it
        return text.split()
    try:
        return shlex.split(text)
    except ValueError:
        raise Failure("a quote is not closed") from None


def _has_account(name: str) -> bool:
    try:
        pwd.getpwnam(name)
    except KeyError, ValueError:
        return False
    return True


def _is_zoned_job(name: str, value: str) -> bool:
    """`CRON_TZ=Zone 0 5 * * * command` is a job, not an assignment."""
    return name in ("TZ", "CRON_TZ") and bool(re.match(r"\S+\s+[\d*@?~]", value))


def _schedule_length(words: list[str], system: bool) -> int:
    """How many of a line's first words are its schedule."""
    if words and "=" in words[0]:  # a zone
        return 1 + _schedule_length(words[1:], system)
    words = words + [""] * 7
    first = words[0].lower()
    if first == "@every":
        return 2 + len(list(takewhile(_DURATION.fullmatch, words[2:])))
    if first == "@at":
        return 3 if _TIME.fullmatch(words[2]) else 2
    if first.startswith("@"):
        return 1
    if not _looks_like_field(words[5], WEEKDAY):
        return 5
    if _YEAR.fullmatch(words[6]):
        return 7
    if system and words[5].isalpha():  # a user called sun
        return 5
    six = " ".join(words[:6])
    raise Failure(
        f"six fields are ambiguous: write '{six} *' if the first is seconds, or '0 {six}' if the last is a year"
    )


@lru_cache(maxsize=256)
def _looks_like_field(word: str, kind: FieldKind) -> bool:
    """It need not be valid. But its letters are names of this kind, or the L of 5L."""
    if not _FIELD.fullmatch(word) or "_" in word or word.lower() == "l":
        return False
    names = re.findall("[a-z]+", word.lower())
    return all(name == "l" or kind.has_name(name.removesuffix("l")) or kind.has_name(name) for name in names)


def _looks_like_job(text: str) -> bool:
    """Whether a comment's text is a job, and not prose such as `@alice owns this`."""
    words = text.removeprefix("-").split(None, 9)
    if words and words[0].startswith(("TZ=", "CRON_TZ=")):
        words = words[1:]
    if words and words[0].startswith("@"):
        length = _schedule_length(words, system=False)
        try:
            parse_schedule(" ".join(words[:length]), None, 0)
        except Failure:
            return False
        return len(words) > length and not _PROSE.fullmatch(words[length])
    if len(words) < 6 or _PROSE.fullmatch(words[5]):
        return False
    if not all(re.fullmatch(r"[\d*?,/~LW-]+", word) for word in words[:3]):
        return False
    return all(_looks_like_field(word, MONTH) or _looks_like_field(word, WEEKDAY) for word in words[3:5])
