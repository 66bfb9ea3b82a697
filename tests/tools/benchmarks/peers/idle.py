"""An idle worker's commands. This only waits, so contenders can go side by side."""

import threading

from tests.tools.benchmarks.peers.stage import Stage


def begin_idling(stack, contender, settling, window, purpose="defaults", queues=1):
    """Returns the function that waits for the reading, in commands a minute."""
    stage = stack.enter_context(Stage(contender, purpose, queues=queues))
    stage.start_worker()
    stage.ask("enqueue", "slow", [[0, 0]])
    stage.wait_for("done")
    counts = []
    timers = [
        threading.Timer(seconds, lambda: counts.append(stage.redis_calls()))
        for seconds in (settling, settling + window)
    ]
    for timer in timers:
        timer.start()
        stack.callback(timer.cancel)

    def reading():
        timers[-1].join()
        before, after = counts
        # A worker that cannot serve would be the quietest of all.
        stage.ask("enqueue", "slow", [[1, 0]])
        stage.wait_for("done", 30)
        # The first count's own INFO shows in the second.
        after["info"] -= 1
        rates = {
            command: (calls - before.get(command, 0)) * 60 / window
            for command, calls in after.items()
            if calls > before.get(command, 0)
        }
        return {"value": sum(rates.values()), "commands": rates, "window": window}

    return reading
