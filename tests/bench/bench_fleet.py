import statistics
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from bench_cron import STAMP
from bench_sched import ids
from harness import compare, row

POSTGRES = Path(__file__).resolve().parents[1] / "tools/postgres.sh"


@contextmanager
def database():
    cluster = subprocess.check_output([POSTGRES, "create"], text=True).strip()
    try:
        yield Path(cluster, "url").read_text().strip() + "/postgres"
    finally:
        subprocess.run([POSTGRES, "remove", cluster], check=True)


def run():
    with database() as url:
        measure(url)


def hosts(count, url, work):
    """Each run is a new batch, named after its shell."""
    host = f"pp_sched --store {url} --resume batch$$ {work}"
    return f"{host} & pids+=($!); " * count + "for pid in ${pids[@]}; do wait $pid || exit; done"


def measure(url):
    quick = f"-j4 -a {ids(3000)} /bin/true"
    compare("8 hosts share 3,000 x /bin/true", hosts(8, url, quick), "one host", hosts(1, url, quick), 1.5, rounds=7)
    slow = f"-j2 -a {ids(400)} -c 'sleep 0.1'"
    compare("4 hosts share 400 jobs of 0.1 s", hosts(4, url, slow), "one host", hosts(1, url, slow), 1 / 3.5, rounds=1)

    alone = f"pp_sched -j4 -a {ids(2000)} /bin/true"
    host = alone.replace("-j4", f"-j4 --store {url} --resume batch$$")
    compare("two pp_sched share 2,000 x /bin/true", f"{host} & {host} && wait $!", "one, no store", alone, 2)
    compare(
        "`pp_lock --store URL L true`", ["pp_lock", "--store", url, "L", "true"], "on a file", ["pp_lock", "L", "true"]
    )

    Path("tab").write_text(f"*/3 * * * * * * {STAMP}\n" * 100)
    time.sleep((1 - time.time()) % 3)
    replicas = [subprocess.Popen(["pp_cron", "--store", url, "tab"], stderr=subprocess.DEVNULL) for _ in range(3)]
    time.sleep(15)
    for replica in replicas:
        replica.terminate()
        replica.wait()
    stamps = sorted(map(float, Path("stamps").read_text().split()))
    assert len(stamps) == 500, len(stamps)
    row(
        "3 pp_cron, 100 jobs at once: the last start",
        statistics.median(s % 3 for s in stamps[99::100]),
        "limit",
        0.3,
        1,
    )
