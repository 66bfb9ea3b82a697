"""What a job costs when jobs arrive one by one, and find the workers idle."""

import statistics
import time

from tests.support.waiting import wait_for
from tests.tools.benchmarks.peers.stage import Stage, TrialFailed

RATE = 100  # jobs a second
_WARM_UP = 50


def cost(contender, purpose, workers, jobs):
    """The `value` is Redis's CPU in µs a job, over the job's whole life, the enqueue included."""
    has_records = purpose == "defaults"
    with Stage(contender, purpose, postgres=has_records) as stage:

        def run(count, total):
            stage.ask("enqueue_steadily", count, RATE)
            waits = [stage.wait_for("arrived")["lateness"][0] for _ in range(count)]
            if has_records:
                stage.wait_for_records(total)
            # Time for the last acknowledgement.
            time.sleep(0.05)
            return waits

        for _ in range(workers):
            stage.start_worker()
        wait_for(lambda: _has_settled(stage), 180, "the workers are still busy with no jobs")
        run(_WARM_UP, _WARM_UP)
        before, calls = stage.cpu_by_part(), stage.redis_calls()
        waits = run(jobs, _WARM_UP + jobs)
        spent = stage.cpu_per_job(before, jobs)
        commands = {
            command: (count - calls.get(command, 0)) / jobs
            for command, count in stage.redis_calls().items()
            if count > calls.get(command, 0) and command != "info"
        }
        # Fewer workers would be cheaper.
        if any(worker.has_ended() for worker in stage.workers):
            raise TrialFailed(f"A worker ended:\n{stage.worker.output}")
    return {
        "value": spent["redis_cpu"],
        "jobs": jobs,
        "wait": statistics.median(waits),
        "commands": commands,
        **spent,
    }


def _has_settled(stage):
    """Whether every worker has finished loading, since together they use little CPU."""
    before = stage.cpu_by_part()["cpu"]
    time.sleep(0.4)
    return stage.cpu_by_part()["cpu"] - before < 0.05
