"""pp_sched: run a job for each ID on standard input, several at a time."""

lazy from periodic_tools.core.usage import parse
lazy from periodic_tools.sched import habits, session
lazy from periodic_tools.sched.shell.engine import serve

USAGE = """Run COMMAND for each ID, such as a file's name, several at a time.

Usage:
  pp_sched [options] [-a FILE]... [--] [COMMAND [ARG...]]

IDs are the lines of standard input, or follow the command: `::: a b`, `:::: FILE`.
Several sources give every combination. The ID is appended, unless an argument has:

  {}  the ID       {.}  without extension   {/}  base name    {//}  folder
  {/.}  both       {#}  the job's number    {%}  its slot     {2} {name}  a column

COMMAND may be an exported bash function. Durations read as 90, 30s or 1h30m.

Input:
  -a, --arg-file FILE      Read the IDs from FILE.
  -0, --null               IDs end with NUL, as from find -print0.
  -d, --delimiter CHAR     IDs end with this character.
  -w, --words              Split the input on white space.
  --colsep REGEX           Split each ID into columns: {1}, {2}, ...
  --csv                    Read the columns as CSV.
  --header                 The first row names the columns: {name}.
  --params                 Lines are ID<TAB>name=value<TAB>...; export the pairs.
  -r, --no-run-if-empty    Run nothing without IDs, which is always so.

Jobs:
  -j, --jobs N             Run N jobs at once (also -P): 4, 50%, or 0 for no limit.
  -c, --code CODE          Run this bash code, with the ID as $1.
  --eval                   Run each ID as bash code.
  -I TEXT                  Make TEXT the only placeholder.
  --batch N                Give each command N IDs, or with `auto` as many as suit.
  -n, --dry-run            Print the commands and run nothing.

Control:
  --job-timeout DURATION   End a job that runs this long.
  --idle-timeout DURATION  Exit 81 if no job starts or finishes for this long.
  --timeout DURATION       Exit 82 when the whole batch has taken this long.
  --grace DURATION         Time between TERM and KILL [default: 5s].
  --delay DURATION         Wait this long between two starts.
  --ok-status LIST         Exit statuses that count as success too, such as 1,24.
  --retries N              Try a failed job up to N more times [default: 0].
  --retry-delay DURATION   Wait before a retry; it doubles each time [default: 1s].
  --halt                   Start nothing after the first failure.
  --halt-after N           Start nothing after N failures, or N% of the IDs.
  --fifo PATH              Read commands here: abort ID, jobs N, pause, resume.
  --on-done COMMAND        Call with ID and status after each job.
  --on-finish COMMAND      Call with the status and the lists of IDs at the end.
  --on-error COMMAND       Call with each error message, instead of printing it.

Resuming:
  --resume FILE            Record successes in FILE, and skip those already there.
  --every FREQ             A success counts for this day, week, 6h, ... only.
  --store URL              Keep the record in a database, and share the batch.
  --done                   List the recorded IDs, and run nothing.
  --forget                 Remove the given IDs from the record, and run nothing.

Output:
  --tag                    Start each line with the ID and a tab.
  --group                  Keep each job's output together.
  -k, --keep-order         Keep it together and in input order.
  --raw                    Let jobs write straight to our stdout and stderr.
  --results DIR            Also save each job's stdout and stderr in this folder.
  --report FILE            Write a JSON line for each ID.
  -t, --verbose            Print each command on stderr as it starts.
  -h, --help               Show this text.
  --version                Show the version.

The status is 123 if a job failed or timed out.
"""


def main(argv: list[str]) -> int:
    if argv[:1] == ["--serve-shell"]:  # pp_sched.sh starts us so; no person does
        return serve(argv[1:])
    options = parse(USAGE, habits.check_options(argv, USAGE), options_first=True, hints=habits.HINTS)
    return session.run(options)
