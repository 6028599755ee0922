"""Our own posix_spawn starts a child as the subprocess module does."""

import os
import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from periodic_tools.core.system.session_spawn import SessionSpawner

WORD = st.binary(max_size=20).map(lambda word: word.replace(b"\0", b""))


def output_of(argv, environment, program="/bin/sh"):
    reader, writer = os.pipe()
    with open(reader, "rb") as output:
        with open(writer, "wb"):
            pid = SessionSpawner([signal.SIGPIPE]).spawn(program, argv, environment, {1: writer})
        printed = output.read()
    assert os.waitpid(pid, 0) == (pid, 0)
    return pid, printed


@given(st.lists(WORD, min_size=1, max_size=300), WORD)
def test_words_and_variables_arrive_as_they_are(words, value):
    _, printed = output_of(["sh", "-c", r'printf "%s\0" "$V" "$@"', "sh", *words], {b"V": value})
    assert printed.split(b"\0") == [value, *words, b""]


def test_the_environment_may_be_empty():
    assert output_of(["env"], {}, "/usr/bin/env")[1] == b""


def test_the_child_has_a_session_and_none_of_our_signal_handling():
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    try:
        pid, printed = output_of(["cat", "/proc/self/status"], {}, "/bin/cat")
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    status = dict(line.split(":", 1) for line in printed.decode().splitlines())
    assert int(status["NSsid"].split()[-1]) == pid
    assert int(status["SigBlk"], 16) == 0
    assert not int(status["SigIgn"], 16) & 1 << signal.SIGPIPE - 1


def test_a_nul_is_refused_and_splits_no_word():
    with pytest.raises(ValueError, match="null byte"):
        output_of(["sh", "-c", ":", "a\0b"], {})
    with pytest.raises(ValueError, match="null byte"):
        output_of(["sh", "-c", ":"], {b"A": b"a\0B=b"})


def test_a_missing_program_is_an_error():
    with pytest.raises(FileNotFoundError):
        output_of(["x"], {}, "/nonexistent")
