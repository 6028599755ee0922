import statistics
import subprocess

from harness import EMPTY, compare, row

START = ". pp_sched.sh; job() { :; }; DO_JOB_CB=job SCHED_MAX_JOBS=4; "
PARAMS = "for id in $ids; do job_set_params $id url=http://localhost/$id; done; SCHED_AUTO_PARAMS=1 JOB_DONE_CB=job;"
LOOPS = "for loop in 1 2 3 4; do for ((i = 0; i < 500; i++)); do (:); done & done; wait"


def batch(count, setup=""):
    return f'{START}ids="{" ".join(map(str, range(count)))}"; {setup} schedule_jobs "$ids" & wait $!'


def per_job(count, setup):
    """Without the time that the script takes to set its parameters."""
    code = batch(count, setup + "began=${EPOCHREALTIME/./};") + "; echo $((${EPOCHREALTIME/./} - began))"
    runs = [subprocess.run(["bash"], input=code, text=True, capture_output=True, check=True) for _ in range(3)]
    return statistics.median(int(each.stdout) for each in runs) / 1e6 / count


def run():
    compare("pp_sched.sh, 2,000 empty jobs", batch(2000), "four bash loops", LOOPS, 3)
    compare("the same under ash", ["busybox", "ash", "-c", batch(2000)], "four bash loops", LOOPS, 3)
    compare("pp_sched.sh, 5 jobs", batch(5), "empty", EMPTY, 2.5, 50)
    for label, setup in (("", ""), (" with parameters and a callback", PARAMS)):
        row(f"pp_sched.sh, 20,000 jobs{label}, per job", per_job(20_000, setup), "at 2,000", per_job(2000, setup), 1)
