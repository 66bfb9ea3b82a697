"""Bytes of Redis for each waiting job with one integer argument."""

from tests.support.waiting import wait_for
from tests.tools.benchmarks.peers import timers
from tests.tools.benchmarks.peers.contenders import OURS
from tests.tools.benchmarks.peers.rates import ARGUMENT
from tests.tools.benchmarks.peers.stage import Stage


def per_ready_job(contender, jobs):
    with Stage(contender, "sync") as stage:
        weigh = _tare(stage, jobs)
        stage.ask("enqueue_many", "noop", [[ARGUMENT + n] for n in range(jobs)])
        return weigh()


def per_timer(contender, jobs):
    """With a worker, since some queues' workers move a timer to where it waits."""
    with Stage(contender, "timers") as stage:
        weigh = _tare(stage, jobs)
        stage.start_worker()
        stage.ask("enqueue_at", "noop", timers.tomorrow(jobs))
        timers.let_worker_catch_up(stage)
        return weigh()


def begin_keyed(stack, jobs):
    """Returns the function that gives the reading, once the outbox rows' receipts have expired."""
    stage = stack.enter_context(Stage(OURS, "timers"))
    weigh = _tare(stage, jobs)
    stage.start_worker()
    stage.ask("call", "enqueue_keyed", timers.tomorrow(jobs))

    def reading():
        wait_for(lambda: stage.redis.client.dbsize() < 50, 180, "the receipts have not expired")
        listed = "delayq:{default}:deliveries"
        wait_for(
            lambda: stage.redis.client.zcard(listed) == 1, 300, "the receipts are still listed"
        )
        return weigh()

    return reading


def _tare(stage, jobs):
    """Returns the function that ends the contender's processes, and reads Redis's growth."""
    client = stage.redis.client
    # Their buffers would count as data, as would those of the contender's connections.
    for name, value in ("appendonly", "no"), ("latency-tracking", "no"), ("slowlog-max-len", 0):
        client.config_set(name, value)

    def data_bytes():
        # The garbage that scripts leave in Lua would count too.
        client.script_flush("SYNC")
        client.connection_pool.disconnect()
        wait_for(lambda: client.info("clients")["connected_clients"] == 1)
        return client.info("memory")["used_memory"]

    def weigh():
        stage.kill_processes()
        return {"value": (data_bytes() - before) / jobs, "jobs": jobs}

    before = data_bytes()
    return weigh
