"""pp_sched with drawn combinations of its options, against an oracle.

One script is every job. It notes its IDs, prints a line for each, and ends as the worst of them says:

    ok      exits 0              soft    exits 24
    bad     exits 3              flaky   exits 4 in its first attempt
    hang    sleeps until a timeout ends it

SCHED_SEEDS sets how many combinations are tried.
"""

import json
import os
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

JOB = r"""
ids=() status=0
for word; do [[ $word != *_[0-9]* ]] || ids+=("$word"); done
echo "${ids[*]}" >>calls
echo "$PP_JOB_SLOT" >>slots
for id in "${ids[@]}"; do echo "out $id"; echo "err $id" >&2; done
case ${ids[*]} in
*hang*) exec sleep 60 ;;
*bad*) exit 3 ;;
*flaky*) ((PP_ATTEMPT > 1)) || exit 4 ;;
esac
[[ ${ids[*]} != *soft* ]] || exit 24
"""
FAILURES = ("failed", "expired")


class Case:
    """A command line, and what we know of it."""

    def __init__(self, seed, folder):
        self.draw = draw = random.Random(seed)
        self.folder = folder
        self.batch = draw.choice([None, None, None, "2", "5", "auto"])
        self.slots = draw.choice([1, 2, 5])
        self.retries = draw.choice([0, 0, 1, 2])
        self.soft_is_ok = self.chance(0.5)
        self.times_out = self.chance(0.1)
        self.halt_after = draw.choice([None, None, None, None, 1, 2])
        self.resumes = self.chance(0.5)
        self.output = draw.choice(["", "--group", "-k", "-k", "--raw"])
        self.tagged = self.chance(0.3) and not self.batch and self.output != "--raw"
        self.saves = self.chance(0.3) and not self.batch and self.output != "--raw"
        self.calls_back = self.chance(0.3)
        self.finishes = self.chance(0.3)
        kinds = ["ok"] * 6 + draw.sample(["soft", "bad", "flaky"], draw.randint(0, 3))
        self.names = [f"{draw.choice(kinds)}_{number}" for number in range(draw.choice([0, 1, 5, 12, 20]))]
        if self.times_out:
            self.names.insert(draw.randint(0, len(self.names)), "hang_99")
        self.stdin = ""
        self.suffix = ""  # that an ID has after its name
        self.argv = ["pp_sched", "--report=report", *self.options()]
        self.add_input_and_command()

    def chance(self, probability):
        return self.draw.random() < probability

    def options(self):
        wanted = {
            self.draw.choice([f"-j{self.slots}", f"-P{self.slots}"]): True,
            f"--batch={self.batch}": self.batch,
            f"--retries={self.retries}": self.retries,
            "--retry-delay=0.01": True,
            "--ok-status=1,24": self.soft_is_ok,
            "--job-timeout=1.5": self.times_out,
            "--halt" if self.halt_after == 1 else "--halt-after=2": self.halt_after,
            "--resume=journal": self.resumes,
            "--every=2w": self.resumes and self.chance(0.3),
            "--store=": self.chance(0.2),
            self.output: self.output,
            "--tag": self.tagged,
            "--results=results": self.saves,
            "--on-done=./done": self.calls_back,
            "--on-finish=./finish": self.finishes,
        }
        harmless = ["--delay=0.002", "--timeout=1h", "--idle-timeout=1h", "--grace=1", "--fifo=fifo", "-r", "-t"]
        options = [option for option, given in wanted.items() if given]
        options += [option for option in (*harmless, "--on-error=./error") if self.chance(0.2)]
        self.draw.shuffle(options)
        return options

    def add_input_and_command(self):
        forms = ["lines", "crlf", "null", "comma", "words", "file", "list", "colsep", "csv", "product"]
        form = self.draw.choice(forms if self.batch else [*forms, "params", "eval"])
        options, end, self.suffix = {
            "crlf": ([], "\r\n\r\n", ""),
            "null": (["-0"], "\0", ""),
            "comma": (["-d,"], ",", ""),
            "words": (["-w"], " \t", ""),
            "file": (["-a", "ids"], "\n", ""),
            "colsep": (["--colsep", ": *"], "\n", ": x"),
            "csv": (["--csv", "--header"], "\r\n", ';"x;y"'),
            "params": (["--params"], "\tv=1\n", ""),
            "product": ([], "\n", "\tx"),
            "eval": (["--eval"], "\n", "; exit"),
        }.get(form, ([], "\n", ""))
        self.prefix = "./job " if form == "eval" else ""
        self.stdin = "".join(self.id_of(name) + end for name in self.names)
        if form == "csv":
            self.stdin = f"\ufeffname;other\r\n{self.stdin}"
            self.suffix = ",x;y"  # an ID is its row with commas
        (self.folder / "ids").write_text(self.stdin)
        whole = {"csv": "{name}", "colsep": "{1}", "product": "{1.}"}.get(form, "{/}")
        commands = [["./job"], ["./job", "{#}", whole, "{%}"], ["-I@", "./job", "{}", "@"], ["-c", JOB], ["job"]]
        sources = {"list": [":::", *self.names], "product": [":::", *self.names, ":::", "x"]}.get(form, [])
        self.argv += [*options, *([] if form == "eval" else self.draw.choice(commands)), *sources]

    def id_of(self, name):
        return self.prefix + name + self.suffix

    def alone(self, name):
        """The outcome, status and attempts of a command with this one ID."""
        tries = self.retries + 1
        return {
            "ok": ("ok", 0, 1),
            "soft": ("ok", 24, 1) if self.soft_is_ok else ("failed", 24, tries),
            "bad": ("failed", 3, tries),
            "flaky": ("ok", 0, 2) if self.retries else ("failed", 4, 1),
            "hang": ("expired", 124, tries),
        }[name.partition("_")[0]]

    def together(self, names):
        """The same for the first attempt of a command with several."""
        kinds = {name.partition("_")[0] for name in names}
        for kind, status in (("hang", 124), ("bad", 3), ("flaky", 4), ("soft", 24)):
            if kind in kinds:
                is_ok = kind == "soft" and self.soft_is_ok
                return "ok" if is_ok else "expired" if kind == "hang" else "failed", status, 1
        return "ok", 0, 1

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []


def run(case):
    scripts = {
        "job": JOB,
        "done": 'echo "$1 $2" >>done.log',
        "finish": 'echo "$1" >finish.log',
        "error": 'echo "pp_sched: $1" >&2',
    }
    for name, code in scripts.items():
        (case.folder / name).write_text(f"#!/bin/bash\n{code}\n")
        (case.folder / name).chmod(0o755)
    for name in ("calls", "slots", "done.log", "finish.log"):
        (case.folder / name).unlink(missing_ok=True)
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = {"PATH": path, "LC_ALL": "C.UTF-8", "BASH_FUNC_job%%": f"() {{ {JOB}\n}}"}
    return subprocess.run(
        case.argv, cwd=case.folder, env=environment, input=case.stdin.encode(), capture_output=True, timeout=100
    )


def check(case, process, skipped):
    """Returns the names that have succeeded."""
    calls = [line.split() for line in case.lines("calls")]
    report = [json.loads(line) for line in case.lines("report")]
    assert sorted(row["id"] for row in report) == sorted(map(case.id_of, case.names)), process.stderr
    by_id = {row["id"]: (row["outcome"], row["status"], row["attempts"]) for row in report}
    got = {name: by_id[case.id_of(name)] for name in case.names}
    last_call = {name: call for call in calls for name in call}
    failed = [name for name in case.names if got[name][0] in FAILURES]
    halted = case.halt_after and len(failed) >= case.halt_after

    for name in case.names:
        if name in skipped:
            assert got[name] == ("ok", 0, 0) or (halted and got[name][0] == "undispatched")
            assert name not in last_call
        elif name not in last_call:
            assert halted and got[name] == ("undispatched", None, 0)
        elif len(last_call[name]) > 1:
            assert got[name] == case.together(last_call[name])
            assert got[name][0] == "ok" or halted or not case.retries
        else:
            assert got[name][2] == calls.count([name])
            assert got[name] == case.alone(name) or (halted and got[name][0] in FAILURES)
    assert all(len(call) <= int(case.batch or 1) for call in calls if case.batch != "auto")
    assert all(1 <= int(slot) <= case.slots for slot in case.lines("slots"))
    if halted and case.slots == 1 and not case.batch and not case.retries:
        assert len(failed) == case.halt_after and calls[-1] == failed[-1:]

    assert process.returncode == (123 if failed else 0), process.stderr
    assert (b"jobs failed" in process.stderr) == bool(failed)
    check_output(case, process, calls, halted)
    ran = [name for name in case.names if name in last_call]
    if case.calls_back:
        assert sorted(case.lines("done.log")) == sorted(f"{case.id_of(name)} {got[name][1]}" for name in ran)
    if case.finishes:
        assert case.lines("finish.log") == [str(process.returncode)]
    if case.saves:
        saved = {path.read_text() for path in case.folder.glob("results/*")}
        assert saved >= {f"{stream} {name}\n" for name in (*ran, *skipped) for stream in ("out", "err")}
    succeeded = {name for name in ran if got[name][0] == "ok"} | skipped
    if case.resumes:
        assert sorted(case.lines("journal")[1:]) == sorted(map(case.id_of, succeeded))
    assert not (case.folder / "fifo").exists()
    return succeeded


def check_output(case, process, calls, halted):
    def line(stream, name):
        return f"{case.id_of(name)}\t{stream} {name}" if case.tagged else f"{stream} {name}"

    every_attempt = [name for call in calls for name in call]
    printed = process.stdout.decode().splitlines()
    once_each = [line("out", name) for name in case.names if name in every_attempt]
    splits = case.batch and case.retries and case.output != "--raw"
    if splits and halted:
        assert printed == sorted(set(printed), key=printed.index) and set(printed) <= set(once_each)
    elif case.output == "-k":
        assert printed == once_each
    elif case.output == "--group" or splits:
        assert sorted(printed) == sorted(once_each)
    else:
        assert sorted(printed) == sorted(line("out", name) for name in every_attempt)
    on_stderr = Counter(process.stderr.decode().splitlines())
    assert all(on_stderr[line("err", name)] == every_attempt.count(name) for name in case.names)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SCHED_SEEDS", "50"))))
def test_a_combination_of_options(seed, tmp_path):
    case = Case(seed, tmp_path)
    print(case.argv, repr(case.stdin))
    succeeded = check(case, run(case), set())
    if case.resumes:
        check(case, run(case), succeeded)
