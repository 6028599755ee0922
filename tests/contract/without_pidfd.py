"""`without_pidfd.py COMMAND...` runs it where the pidfd calls answer ENOSYS, as under an old container runtime."""

import ctypes
import errno
import os
import struct
import sys

PIDFD_CALLS = [424, 434, 438]  # send_signal, open and getfd: the same numbers on all common architectures
LOAD_CALL_NUMBER = 0x20
JUMP_IF_EQUAL = 0x15
RETURN = 0x06
ANSWER_ERRNO = 0x00050000
ALLOW = 0x7FFF0000
PR_SET_SECCOMP = 22
PR_SET_NO_NEW_PRIVS = 38
SECCOMP_MODE_FILTER = 2

instructions = [(LOAD_CALL_NUMBER, 0, 0, 0)]
for call in PIDFD_CALLS:
    instructions.append((JUMP_IF_EQUAL, 0, 1, call))
    instructions.append((RETURN, 0, 0, ANSWER_ERRNO | errno.ENOSYS))
instructions.append((RETURN, 0, 0, ALLOW))
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in instructions))
program = struct.pack("HP", len(instructions), ctypes.addressof(code))

libc = ctypes.CDLL(None, use_errno=True)
if libc.prctl(PR_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0))) or libc.prctl(
    PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), program
):
    sys.exit(f"cannot set a seccomp filter: {os.strerror(ctypes.get_errno())}")
os.execvp("env", ["env", "--default-signal", *sys.argv[1:]])
