"""`contend.py URL ROUNDS` is one contender: it does each round that no one has done, under the round's lock.

Starting a command for each of thousands of attempts would take minutes, so this calls the store
as `pp_every run` does. An empty URL means files.
"""

import os
import sys

from periodic_tools.core.store import open_store

store = open_store(sys.argv[1] or None)
for number in range(int(sys.argv[2])):
    lock = store.lock("lock", wait=60)
    os.mkdir("inside")  # fails if two hold the lock
    if not store.is_done(f"round{number}", "1"):
        with open("rounds", "a") as rounds:
            print(number, file=rounds)
        store.mark_done(f"round{number}", "1")
    os.rmdir("inside")
    lock.release()
store.close()
