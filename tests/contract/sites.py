"""A temporary folder in which a test runs the real commands, and can find every process that they start.

The commands are those beside this Python. COMMANDS_FROM names another bin folder, to test another copy.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest

COMMANDS_FROM = os.environ.get("COMMANDS_FROM") or str(Path(sys.executable).parent)
PATIENCE = 30
# A user without an account. Each worker has its own, since a limit on processes counts all of a user's.
STRANGER = 54321 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
# The stranger may still read an interpreter that is in root's home.
AS_STRANGER = [
    *("setpriv", f"--reuid={STRANGER}", f"--regid={STRANGER}", "--clear-groups"),
    *("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"),
]

RELOAD_SIGNALS = [signal.SIGHUP, signal.SIGUSR2]  # to pp_cron
STOP_SIGNALS = [signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM]
# The rest of those that end a process, but for SEGV, BUS, FPE and ILL, which tell of its own crash,
# and PIPE and XFSZ, which tell of its own writes.
OTHER_SIGNALS = [
    signal.Signals[f"SIG{name}"]
    for name in ("USR1", "USR2", "ALRM", "VTALRM", "PROF", "XCPU", "IO", "PWR", "STKFLT", "ABRT", "TRAP", "SYS")
] + [signal.SIGRTMIN, signal.SIGRTMAX]


def works(*argv):
    return subprocess.run(argv, capture_output=True).returncode == 0


needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")
needs_mounts = pytest.mark.skipif(
    os.geteuid() != 0 or not works("unshare", "-m", *AS_STRANGER, "true"), reason="needs root, and mounts"
)


def comes_true(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.01)
    return True


def eventually(condition, what):
    assert comes_true(condition, PATIENCE), f"never true: {what}"


def process_state(pid):
    """The letter that ps shows. A process that is gone reads as Z, like one that is not yet reaped."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except FileNotFoundError, ProcessLookupError:
        return "Z"


class Reader:
    """The far end of a pipe. Until `start`, it is a reader that has stalled."""

    def __init__(self, pipe):
        self.pause = 0  # seconds between reads
        self._pipe = pipe
        self._chunks = []
        self._thread = threading.Thread(target=self._read, daemon=True)

    def start(self):
        if self._pipe and not self._thread.ident:
            self._thread.start()

    def _read(self):
        with self._pipe:
            while chunk := os.read(self._pipe.fileno(), 65536):
                self._chunks.append(chunk)
                time.sleep(self.pause)

    def so_far(self):
        return os.fsdecode(b"".join(self._chunks))

    def whole(self):
        self.start()
        if self._pipe:
            self._thread.join(PATIENCE)
            assert not self._thread.is_alive(), "something still holds the pipe"
        return self.so_far()


class Call:
    """One command that was started."""

    def __init__(self, process):
        self.process = process
        self.stdout = Reader(process.stdout)
        self.stderr = Reader(process.stderr)

    def signal(self, number):
        self.process.send_signal(number)

    def has_ended(self):
        return self.process.poll() is not None

    def status(self, seconds=PATIENCE):
        """Waits for the end. -N means that signal N killed it."""
        assert comes_true(self.has_ended, seconds), f"it hangs: {self.process.args}\n{self.stderr.so_far()[-2000:]}"
        return self.process.returncode


class Site:
    def __init__(self):
        # Not under pytest's tmp_path, which other users cannot enter and which is too long for a socket.
        self.path = Path(tempfile.mkdtemp(prefix="pp-test."))
        self.path.chmod(0o755)
        (self.path / "tmp").mkdir()
        (self.path / "state").mkdir()
        self.calls = []
        self.environment = {
            "PATH": f"{COMMANDS_FROM}:{os.environ['PATH']}",
            "HOME": str(self.path),
            "TMPDIR": f"{self.path}/tmp",
            "XDG_RUNTIME_DIR": f"{self.path}/tmp",
            "TZ": "UTC",
            "SITE": str(self.path),  # also how we know our processes
        }

    def __enter__(self):
        return self

    def __exit__(self, kind, error, trace):
        for call in self.calls:
            call.process.kill()
            call.process.wait()
        eventually(self._end_survivors, "all processes are ended")
        said = [call.stderr.whole() for call in self.calls]
        for call in self.calls:
            call.stdout.whole()
        shutil.rmtree(self.path)
        if error:
            error.add_note("stderr of each call:\n" + "\n--\n".join(text[-1500:] for text in said))
        for text in said:
            assert "Traceback" not in text, text[-3000:]

    def _end_survivors(self):
        left = self.survivors()
        for pid in left:
            try:
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:
                pass
        return not left

    def write(self, name, text):
        file = self.path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        file.chmod(0o755)

    def touch(self, name):
        (self.path / name).touch()

    def has(self, name):
        return (self.path / name).exists()

    def lines(self, name):
        return (self.path / name).read_text().splitlines() if self.has(name) else []

    def text_of(self, pattern):
        files = [file for file in sorted(self.path.glob(pattern)) if file.is_file()]
        return os.fsdecode(b"".join(file.read_bytes() for file in files))

    def wait_for(self, name, count=1):
        eventually(lambda: len(self.lines(name)) >= count, f"{name} has {count} lines")

    def give_to_stranger(self):
        for path in [self.path, *self.path.rglob("*")]:
            os.lchown(path, STRANGER, STRANGER)

    def start(self, argv, stdout=subprocess.PIPE, stalled=False):
        """With default signal handling and no terminal, as cron or a service manager would start it."""
        process = subprocess.Popen(
            ["env", "--default-signal", "prlimit", "--core=0", *argv],
            cwd=self.path,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        call = Call(process)
        self.calls.append(call)
        call.stderr.start()
        if not stalled:
            call.stdout.start()
        return call

    def survivors(self):
        """The command line of each live process that was started here, by pid."""
        ours = f"SITE={self.path}".encode()
        found = {}
        for pid in filter(str.isdigit, os.listdir("/proc")):
            try:
                with open(f"/proc/{pid}/environ", "rb") as environ:
                    if ours in environ.read().split(b"\0"):
                        found[int(pid)] = Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ")
            except OSError:
                continue
        return found

    def assert_nothing_runs(self):
        """A command's own helpers get a moment to see that it has gone."""
        assert comes_true(lambda: not self.survivors(), 3), f"left running: {self.survivors()}"
