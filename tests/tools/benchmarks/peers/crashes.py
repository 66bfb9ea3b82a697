"""What becomes of a killed worker's jobs. It mostly waits, so contenders can go side by side."""

import time

from tests.tools.benchmarks.peers.stage import Stage, TrialFailed

_JOBS, _SECONDS_EACH = 20, 2


def begin_recovery(stack, contender, patience):
    """Seconds from SIGKILL in mid-job until every job is done, or None if some never are.

    Returns the function that waits for the reading.
    """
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
