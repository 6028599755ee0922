from pathlib import Path

from harness import EMPTY, compare, script


def run():
    def against_empty(command, most=1.25, label="", before=None):
        compare(f"`{command}`{label}", command.split(), "empty", EMPTY, most, 200, before)

    against_empty("pp_lock L true")
    against_empty("pp_every write 20270102 k")
    against_empty("pp_every read day k")
    against_empty("pp_every run day k true", label=", due", before=lambda: Path("k").unlink(missing_ok=True))
    against_empty("pp_every run day k true", label=", done")
    against_empty("pp_lock -w 5 L true", None)
    compare("`pp_lock L true`", ["pp_lock", "L", "true"], "flock(1)", ["flock", "L", "true"], rounds=100)
    script(
        "read.sh", '#!/bin/bash\nread -r line <k; key=$(date +%Y%m%d); [ "$line" = "$key,periodic_v1" ]; echo $key\n'
    )
    compare("`pp_every read day k`", ["pp_every", "read", "day", "k"], "bash", ["./read.sh"], rounds=100)
