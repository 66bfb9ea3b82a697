"""The measures that only wait, so that all contenders can go side by side.

Each `begin_…` puts its stage on a stack, and returns the function that waits for the reading.
"""

import threading
import time

from tests.tools.benchmarks.peers.stage import Stage, TrialFailed

_JOBS, _SECONDS_EACH = 20, 2


def begin_idling(stack, contender, purpose, settling, window):
    """Commands a minute from a worker with nothing to do."""
    stage = stack.enter_context(Stage(contender, purpose))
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


def begin_recovery(stack, contender, patience):
    """Seconds from SIGKILL in mid-job until every job is done, or None if some never are."""
    stage = stack.enter_context(Stage(contender, "defaults"))
    stage.ask("enqueue", "slow", [[number, _SECONDS_EACH] for number in range(_JOBS)])
    doomed = stage.start_worker()
    began = stage.wait_for("began")["time"]
    time.sleep(max(began + _SECONDS_EACH / 2 - time.time(), 0))
    killed = time.time()
    doomed.kill()
    successor = stage.start_worker()

    def seconds():
        """Until each job was first done."""
        ends = {note["number"]: note["time"] - killed for note in reversed(stage.notes("done"))}
        return [end for end in ends.values() if end <= patience]

    def reading():
        while len(seconds()) < _JOBS and time.time() < killed + patience:
            time.sleep(0.2)
        if successor.has_ended():
            raise TrialFailed(f"The second worker ended:\n{successor.output}")
        done = seconds()
        value = max(done) if len(done) == _JOBS else None
        return {"value": value, "done": len(done), "jobs": _JOBS, "patience": patience}

    return reading
