"""`make bench [ONLY=suite]`: each figure as a ratio to a peer that is timed in turn with it."""

import importlib
import os
import sys
import tempfile

print("| work | ours | peer | ratio | target |\n|---|---|---|---|---|")
for suite in sys.argv[1:] or ["small", "periodic", "sched", "library", "cron", "history", "fleet"]:
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["XDG_RUNTIME_DIR"] = folder
        importlib.import_module(f"bench_{suite}").run()
