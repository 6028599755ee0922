"""pp_sched: run a job for each ID on standard input, several at a time."""

from periodic_tools.core import cli

USAGE = """Run COMMAND for each ID on standard input, several at a time.

Usage:
  pp_sched [options] [--] [COMMAND [ARG...]]

The ID replaces each {} in the arguments, or else is appended. COMMAND may be an
exported bash function. Durations read as 90, 30s or 1h30m.

Jobs:
  -j, --jobs N             Run N jobs at once. By default, one for each CPU.
  -c, --code CODE          Run this bash code, with the ID as $1.
  -a, --arg-file FILE      Read the IDs from FILE.
  -0, --null               IDs end with NUL, as from find -print0.
  -w, --words              Split the input on white space.
  --params                 Lines are ID<TAB>name=value<TAB>...; export the pairs.
  -n, --dry-run            Print the commands and run nothing.

Control:
  --job-timeout DURATION   End a job that runs this long.
  --idle-timeout DURATION  Exit 81 if no job starts or finishes for this long.
  --timeout DURATION       Exit 82 after this long.
  --grace DURATION         Time between TERM and KILL [default: 5s].
  --retries N              Try a failed job up to N more times [default: 0].
  --retry-delay DURATION   Wait before a retry; it doubles each time [default: 1s].
  --halt                   Start nothing after the first failure.
  --resume FILE            Record successes in FILE, and skip those already there.
  --every FREQ             With --resume: a success counts for this day, week, ...
  --store URL              With --resume: share the batch through PostgreSQL.
  --fifo PATH              Read commands here: abort ID, jobs N, pause, resume.
  --on-done COMMAND        Call with ID and status after each job.
  --on-finish COMMAND      Call with the status and the lists of IDs at the end.
  --on-error COMMAND       Call with each error message, instead of printing it.

Output:
  --tag                    Start each line with the ID and a tab.
  --group                  Keep each job's output together.
  -k, --keep-order         Keep it together and in input order.
  --raw                    Let jobs write straight to our stdout and stderr.
  --report FILE            Write a JSON line for each ID.
  -h, --help               Show this text.
  --version                Show the version.

The status is 123 if a job failed or timed out.
"""


def main(argv: list[str]) -> int:
    if argv[:1] == ["--serve-shell"]:  # pp_sched.sh starts us so; no person does
        from periodic_tools.sched.shell.engine import serve

        return serve(argv[1:])
    options = cli.parse(USAGE, argv, options_first=True)
    from periodic_tools.sched.session import Session

    return Session(options).run()
