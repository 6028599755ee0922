"""Usage: bare_xargs.py PROGRAM

The least that a Python program with docopt can do: give each half of the IDs on stdin to one command.
It sizes nothing, reads no output and keeps no outcome, so it shows the limit that the interpreter sets.
"""

import os
import sys

from docopt import docopt

program = docopt(__doc__)["PROGRAM"]
ids = sys.stdin.buffer.read().split()
half = len(ids) // 2
pids = [os.posix_spawnp(program, [program, *some], os.environ) for some in (ids[:half], ids[half:])]
os._exit(max(os.waitpid(pid, 0)[1] for pid in pids))
