"""What people type from xargs and GNU parallel: accept it where it means the same, or say what to write."""

from periodic_tools.core.errors import Failure

_BATCH = "write --batch N for N IDs to a command; one ID to a command is the default"
_HALT = "write --halt to start nothing after the first failure, or --halt-after N or N%"
_JOURNAL = "write --resume FILE to skip what has succeeded, and --report FILE for a log"

_ADVICE = {
    "--max-args -L -l --max-lines -N --max-replace-args": _BATCH,
    "-X -m --xargs": "write --batch auto",
    "-s --max-chars -x --exit --show-limits": "--batch keeps within the system's limit by itself",
    "-i --replace": "{} is replaced by default, and -I TEXT names another placeholder",
    "-E -e --eof": "there is no end marker; cut the input first, as with sed '/^END$/,$d'",
    "-p --interactive": "there is no prompt; see the commands first with --dry-run",
    "-o --open-tty --tty --tmux": "there is no such option: jobs have no terminal",
    "--process-slot-var": "each job has its slot in PP_JOB_SLOT, and {%} stands for it",
    "-q --quote": "leave it out: no shell parses the command",
    "-u --ungroup": "write --raw",
    "--line-buffer --linebuffer --line-buffered --lb": "leave it out: output comes in whole lines by default",
    "--bar --progress --eta": "leave it out: a terminal shows a progress bar by default",
    "--will-cite --no-notice --citation --gnu": "leave it out: it is not needed",
    "--env": "leave it out: jobs get the whole environment, with exported functions",
    "--joblog --jl --resume-failed --retry-failed": _JOURNAL,
    "--halt-on-error": _HALT,
    "--retry": "write --retries N, and --retry-delay DURATION for the wait",
    "--rate": "write --delay DURATION, the time between two starts",
    "--dryrun": "write --dry-run",
    "--keeporder": "write --keep-order",
    "-C --col-sep": "write --colsep REGEX",
    "--skip-first-line": "write --header",
    "--tagstring --tag-string --ctag": "write --tag, which starts each line with the ID",
    "--files --output-as-files --result --res": "write --results DIR",
    "-v": "write -t, which prints each command on stderr",
    "--tmpdir": "set TMPDIR",
    "--workdir --wd": "change the folder in the job, as in -c 'cd dir && ...'",
    "--nice": "run pp_sched under nice(1)",
    "--shuf": "pipe the IDs through shuf(1)",
    "--trim": "--colsep and --words drop the white space around their values",
    "--link --xapply": "pair the lists with paste(1), and write --colsep '\\t'",
    "--plus --rpl": 'there are no further placeholders; use -c and bash, as in "${1%%.*}"',
    "--termseq --term-seq": "a job gets TERM, and KILL after --grace DURATION",
    "--semaphore --fg --bg --id --wait": "use pp_lock --slots N",
    "--load --memfree --memsuspend --noswap --limit": "there is no such option; send 'jobs N' to --fifo to slow down",
    "--pipe --pipepart --pipe-part --spreadstdin --block --round-robin --recstart --recend --cat --tee": (
        "there is no such option: jobs get arguments, not input; cut the data into files with split(1)"
    ),
    "-S --sshlogin --sshloginfile --slf --onall --nonall --transfer --transferfile --return --trc --cleanup": (
        "there is no such option; run ssh as the command, or share a batch between hosts with --store"
    ),
}
HINTS = {option: advice for options, advice in _ADVICE.items() for option in options.split()}

_SHORT_WITH_VALUE = "jcadI"
_XARGS_NAMES = {"--max-procs": "--jobs"}


def check_options(argv: list[str], usage: str) -> list[str]:
    """Refuse the options that we also have, where they are used in another tool's way. Returns argv for docopt."""
    words = list(argv)
    at = 0
    while at < len(words) and words[at].startswith("-") and words[at] not in ("-", "--"):
        word = words[at]
        following = words[at + 1] if at + 1 < len(words) else ""
        if word == "--header" and following == ":":  # GNU parallel's spelling
            del words[at + 1]
        if word.startswith("--"):
            name, equals, value = word.partition("=")
            words[at] = _XARGS_NAMES.get(name, name) + equals + value
            _check_long(word, following)
            takes_following = _takes_value(words[at], usage)
        else:
            words[at], takes_following = _check_short(word, following)
        at += 2 if takes_following else 1
    return words


def _takes_value(option: str, usage: str) -> bool:
    """In the list of options, one space and a capital letter follow those that take a value."""
    return any(rest[:1].isupper() for rest in usage.partition("\nInput:")[2].split(f" {option} ")[1:])


def _check_long(word: str, following: str) -> None:
    is_policy = following.isdigit() or following.partition(",")[0] in ("now", "soon", "never")
    if word.startswith("--halt=") or (word == "--halt" and is_policy):
        raise Failure(f"--halt takes no value; {_HALT}")
    if word == "--resume" and following.startswith("--"):
        raise Failure(f"--resume needs a file, not '{following}'; {_JOURNAL}")


def _check_short(word: str, following: str) -> tuple[str, bool]:
    """The word with -j for -P, and whether the next word is the value of its last letter."""
    for at, letter in enumerate(word[1:], 2):
        rest = word[at:]
        if letter == "P":
            return f"{word[: at - 1]}j{rest}", not rest
        if letter in _SHORT_WITH_VALUE:
            return word, not rest
        if letter == "n" and (rest or following) == "0":
            raise Failure("-n means --dry-run here; to leave the ID out, write -c CODE; for both options, write -0n")
        if letter == "n" and (rest or following).isdigit():
            raise Failure(f"-n means --dry-run here; {_BATCH}")
        if f"-{letter}" in HINTS:
            break
    return word, False


def check_program(word: str) -> None:
    """For a command that was not found: GNU parallel would have given it to a shell."""
    if any(sign in word for sign in "|;&<>$"):
        code = word.replace('"{}"', "{}").replace("{}", '"$1"')
        is_translated = code != word and "'" not in code and "{" not in code
        fix = f"for shell code, write -c '{code}'" if is_translated else 'write -c CODE, with "$1" for the ID'
    elif " " in word:
        fix = "leave out the quotes around the command"
    else:
        return
    raise Failure(f"cannot run {word}: command not found; {fix}", 127)
