"""Each `a` twin does what its plain call does, and leaves the event loop free meanwhile."""

import asyncio
from datetime import UTC, datetime

import pytest
from asgiref.sync import async_to_sync

from django_delayq import JobNotFound, aget_job, get_queue
from django_delayq.broker import Server
from tests.project.tasks import echo
from tests.support.claiming import HandWorker, dead_letter

MOMENT = datetime(2040, 1, 1, tzinfo=UTC)


@pytest.fixture(autouse=True)
def no_io_on_the_loop(redis_server, monkeypatch):
    run = Server.run

    def run_off_the_loop(*arguments):
        with pytest.raises(RuntimeError, match="no running event loop"):
            asyncio.get_running_loop()
        return run(*arguments)

    monkeypatch.setattr(Server, "run", run_off_the_loop)


def wait(awaitable):
    async def main():
        return await awaitable

    return async_to_sync(main)()


def test_the_twins_of_a_task():
    jobs = [
        wait(echo.aenqueue(1)),
        wait(echo.adelay(value=2)),
        *wait(echo.aenqueue_many([(3,)])),
        wait(echo.aapply_async((4,), countdown=60)),
    ]
    elsewhere = wait(echo.aapply_async(eta=MOMENT, queue="mail")).info()

    assert [job.state for job in jobs] == ["ready", "ready", "ready", "scheduled"]
    assert (elsewhere.queue, elsewhere.due_at) == ("mail", MOMENT)


@pytest.mark.parametrize("by_key", [False, True])
def test_the_twins_of_a_job_and_of_a_key(by_key):
    job = echo.using(key=7).enqueue()
    handle = echo.by_key(7) if by_key else wait(aget_job(job.id))

    assert wait(handle.areschedule(at=MOMENT)) == "applied"
    assert (wait(handle.astate()), wait(handle.adue_at())) == ("scheduled", MOMENT)
    assert wait(handle.ainfo()) == job.info()
    assert wait(handle.acancel()) == "applied"
    assert wait(handle.astate()) == (None if by_key else "cancelled")


def test_the_twins_of_a_dead_letter():
    replayed, discarded = dead_letter(echo), dead_letter(echo)

    assert (wait(replayed.areplay()), wait(discarded.adiscard())) == ("applied", "applied")
    assert (replayed.state, discarded.state, wait(replayed.aattempts())) == (
        "ready",
        "discarded",
        1,
    )


def test_the_twins_of_a_queue():
    queue = get_queue()
    dead_letter(echo), dead_letter(echo, error=KeyError()), dead_letter(echo, error=OSError())
    timers = echo.using(delay=60).enqueue_many([()] * 250)

    async def listed():
        return [job async for job in queue.ajobs("scheduled")]

    assert wait(listed()) == timers
    assert (wait(queue.areplay(echo, KeyError)), wait(queue.adiscard(error=OSError))) == (1, 1)
    assert wait(queue.astats()).dead == 1


def test_aresult_lets_other_coroutines_run_while_it_waits():
    job, worker = echo.enqueue(), HandWorker()

    async def finish_while_waiting():
        waiting = asyncio.create_task(job.aresult(30))
        with pytest.raises(TimeoutError):
            await job.aresult(0.01)
        await asyncio.to_thread(lambda: worker.succeed(*worker.claim(), result=42))
        return await waiting

    assert wait(finish_while_waiting()) == 42


@pytest.mark.django_db(transaction=True)
def test_the_records_are_consulted_off_the_loop_too():
    with pytest.raises(JobNotFound):
        wait(aget_job("default." + "0" * 20))
