"""What finished jobs take in PostgreSQL, and how long it takes to prune them."""

import time

from tests.tools.benchmarks.peers.contenders import OURS
from tests.tools.benchmarks.peers.rates import ARGUMENT
from tests.tools.benchmarks.peers.stage import Stage, TrialFailed

_SIZES = """
    SELECT relname, pg_table_size(relid) FROM pg_stat_user_tables
    UNION ALL SELECT indexrelname, pg_relation_size(indexrelid) FROM pg_stat_user_indexes
"""


def bytes_per_job(contender, jobs):
    """The growth of all tables and indexes after VACUUM FULL, and each one's part in it."""
    with Stage(contender, "defaults", postgres=True) as stage:
        before = _sizes(stage)
        _finish_jobs(stage, jobs)
        parts = {name: (size - before[name]) / jobs for name, size in _sizes(stage).items()}
    parts = {name: part for name, part in parts.items() if part}
    return {"value": sum(parts.values()), "jobs": jobs, "parts": parts}


def pruning(jobs):
    """Seconds that `delayq prune` takes for a million records, scaled from `jobs` of them."""
    with Stage(OURS, "defaults", postgres=True) as stage:
        _finish_jobs(stage, jobs)
        stage.sql("VACUUM ANALYZE")
        # Until the last record is old enough.
        time.sleep(1)
        before = stage.cpu_by_part()
        spent = stage.ask("call_each", "prune", [[]])
        database = stage.cpu_per_job(before, jobs)["database_cpu"]
        if left := stage.ask("call", "count_records"):
            raise TrialFailed(f"Pruning left {left} records.")
    return {
        "value": spent["seconds"] / jobs * 1e6,
        "records": jobs,
        "cpu": spent["cpu"] / jobs * 1e6,
        "database_cpu": database,
    }


def _finish_jobs(stage, jobs):
    stage.ask("enqueue_many", "noop", [[ARGUMENT + n] for n in range(jobs)])
    stage.start_worker()
    stage.wait_for_records(jobs)
    stage.worker.stop()
    stage.workers.clear()


def _sizes(stage):
    stage.sql("VACUUM FULL")
    return dict(stage.sql(_SIZES))
