import pytest

from django_delayq import JobFailed, KeyTaken, delayed_task, get_queue
from django_delayq.core import registry
from django_delayq.core.job import EventKind, Settlement
from tests.broker.looking import BASE, depths, drain, ids
from tests.project.tasks import echo, mark
from tests.support.claiming import HandWorker, dead_letter, enqueue_from

keyed = echo.using(key=7)
handle = echo.by_key(7)


@pytest.fixture(
    autouse=True,
    params=["direct", pytest.param("outbox", marks=pytest.mark.django_db(transaction=True))],
)
def _route(request, client, configure):
    configure(OUTBOX=request.param == "outbox" and ["default"])


@pytest.mark.parametrize("delay", [0, 60])
def test_a_repeat_replaces_the_unstarted_job(worker, delay):
    old, new = keyed.using(delay=delay).enqueue(), echo.using(key="7").enqueue()

    assert (old.state, old.info().superseded_by) == ("cancelled", new.id)
    assert depths() == {"ready": 1}
    assert ids(drain(worker)) == [new.id]


def test_keep_lets_the_first_job_stand_and_the_loser_names_it():
    first = keyed.using(delay=60, on_conflict="keep").enqueue()
    due_at = first.due_at

    second = keyed.using(on_conflict="keep").enqueue()

    assert (handle.state, handle.due_at) == ("scheduled", due_at)
    with pytest.raises(JobFailed, match=f"cancelled: job {first.id} has its key"):
        second.result()


def test_a_key_belongs_to_one_task():
    jobs = [keyed.enqueue(), mark.using(key=7).enqueue(1), echo.using(key=70).enqueue()]

    handle.cancel()

    assert [job.state for job in jobs] == ["cancelled", "ready", "ready"]


@pytest.mark.parametrize("key", [" a  b ", '"\\/%s{x}', "é€😀\x7f\u2028", "-", "k" * 200, 10**30])
def test_any_printable_key_survives_a_retry(worker, key):
    job = echo.using(key=key).enqueue()
    worker.retry(*worker.claim(), delay=60)

    assert job.info().key == str(key)
    assert echo.by_key(key).cancel() == "applied"


def test_a_key_that_was_cancelled_can_be_used_again_and_runs_once_at_the_new_time(worker, clock):
    keyed.using(delay=10).enqueue()
    handle.cancel()
    again = keyed.using(delay=20).enqueue()

    clock.advance(15)
    assert drain(worker) == []
    clock.advance(15)
    assert ids(drain(worker)) == [again.id]


@pytest.mark.parametrize("on_conflict", ["replace", "keep"])
def test_a_running_job_never_blocks_its_key(worker, on_conflict):
    keyed.enqueue()
    [running] = worker.claim()
    assert handle.state == "running"

    new = keyed.using(delay=60, on_conflict=on_conflict).enqueue()
    assert handle.info().id == new.id

    assert worker.succeed(running) == "succeeded"
    assert handle.info().id == new.id


def test_cancelling_a_key_covers_the_running_job_and_its_successor(worker):
    keyed.enqueue()
    [running] = worker.claim()
    successor = keyed.enqueue()

    assert handle.cancel() == "applied"

    assert successor.state == "cancelled"
    assert worker.retry(running) == "cancelled"
    assert (handle.state, depths()) == (None, {})


def test_a_retry_that_finds_its_key_taken_is_superseded(worker):
    old = keyed.enqueue()
    [running] = worker.claim()
    new = keyed.using(delay=60).enqueue()

    assert worker.retry(running) == "cancelled"

    assert old.info().superseded_by == handle.info().id == new.id


def test_a_retry_holds_the_key_again_if_its_successor_is_gone(worker):
    old = keyed.enqueue()
    [running] = worker.claim()
    keyed.enqueue().cancel()

    assert worker.retry(running, delay=60) == "scheduled"
    assert handle.info().id == old.id


@pytest.mark.parametrize(
    "end",
    [
        pytest.param(lambda job, worker: job.cancel(), id="cancelled"),
        pytest.param(lambda job, worker: handle.cancel(), id="cancelled by key"),
        pytest.param(lambda job, worker: worker.succeed(*worker.claim()), id="succeeded"),
        pytest.param(lambda job, worker: worker.bury(*worker.claim()), id="dead"),
        pytest.param(
            lambda job, worker: (worker.bury(*worker.claim()), job.discard()), id="discarded"
        ),
        pytest.param(
            lambda job, worker: worker.retry(*(worker.claim(), job.cancel())[0]),
            id="cancelled while running",
        ),
    ],
)
def test_the_key_is_free_however_its_job_ends(worker, client, end):
    end(keyed.enqueue(), worker)

    assert (handle.state, handle.due_at, handle.cancel()) == (None, None, "not_found")
    assert set(client.hkeys(BASE + "keys")) <= {b"#seal"}
    assert keyed.using(on_conflict="keep").enqueue().state == "ready"


def test_an_old_dead_letter_can_neither_take_nor_free_a_new_jobs_key():
    old = dead_letter(keyed)
    new = keyed.using(delay=60).enqueue()

    with pytest.raises(KeyTaken, match="Cancel that job, or discard this one"):
        old.replay()
    assert get_queue().replay() == 0
    assert old.discard() == "applied"

    assert handle.info().id == new.id


def test_of_two_dead_letters_with_one_key_only_one_is_replayed():
    dead_letter(keyed), dead_letter(keyed)

    assert get_queue().replay() == 1
    assert (handle.state, depths()) == ("ready", {"ready": 1, "dead": 1})


class TestAJobThatEnqueuesItsSuccessor:
    @pytest.fixture(autouse=True)
    def started(self, _route, worker):
        self.first = keyed.enqueue()
        [self.running] = worker.claim()

    @pytest.mark.parametrize("on_conflict", ["replace", "keep"])
    @pytest.mark.parametrize(
        "kind", [EventKind.FAILED, EventKind.LOST, EventKind.POSTPONED, EventKind.INTERRUPTED]
    )
    def test_it_runs_again_and_leaves_one_successor(self, worker, kind, on_conflict):
        later = keyed.using(delay=60, on_conflict=on_conflict)
        successor = enqueue_from(self.running, later)

        assert worker.settle(Settlement(self.running, kind)) == "scheduled"
        assert (successor.state, handle.info().id) == ("scheduled", successor.id)

        [again] = worker.claim()
        repeated = enqueue_from(again, later)
        worker.succeed(again)
        assert (self.first.state, depths()) == ("succeeded", {"scheduled": 1})
        assert handle.info().id == (successor if on_conflict == "keep" else repeated).id

    @pytest.mark.parametrize("on_conflict", ["replace", "keep"])
    def test_the_series_goes_on_beside_its_retry(self, worker, on_conflict):
        enqueue_from(self.running, keyed)
        worker.retry(self.running, delay=60)
        [second] = worker.claim()

        third = enqueue_from(second, keyed.using(on_conflict=on_conflict))

        assert worker.retry(second, delay=60) == "scheduled"
        assert (self.first.state, third.state) == ("scheduled", "ready")

    def test_its_retry_does_not_set_back_a_series_that_has_gone_on(self, worker):
        enqueue_from(self.running, keyed)
        [second] = worker.claim()
        third = enqueue_from(second, keyed.using(delay=60))
        worker.succeed(second)
        worker.retry(self.running)
        [again] = worker.claim()

        repeated = enqueue_from(again, keyed)

        assert (repeated.info().superseded_by, third.state) == (third.id, "scheduled")

    def test_its_retry_can_go_on_with_a_series_that_has_ended(self, worker):
        enqueue_from(self.running, keyed)
        worker.run_all()
        worker.retry(self.running)
        [again] = worker.claim()

        assert enqueue_from(again, keyed).state == "ready"

    def test_a_series_that_always_fails_has_one_job_for_each_step(self, worker):
        steps, waiting = {self.first.id: 1}, [self.running]
        while waiting:
            job = waiting.pop(0)
            if steps[job.id] < 4:
                steps[enqueue_from(job, keyed).id] = steps[job.id] + 1
            worker.retry(job) if job.attempts < 3 else worker.bury(job)
            waiting += worker.claim(10)

        assert depths() == {"dead": 4}

    def test_a_successor_that_arrives_after_the_failure_spares_the_retry(self, worker):
        worker.retry(self.running, delay=60)

        assert enqueue_from(self.running, keyed).state == "ready"
        assert self.first.state == "scheduled"

    def test_a_cancel_or_a_replacement_by_key_covers_the_retry_and_the_successor(self, worker):
        successor = enqueue_from(self.running, keyed.using(delay=60))
        worker.retry(self.running, delay=60)

        new = keyed.enqueue()
        assert [job.info().superseded_by for job in (self.first, successor)] == [new.id] * 2

        [running] = worker.claim()
        enqueue_from(running, keyed.using(delay=60))
        worker.retry(running, delay=60)
        assert (handle.cancel(), depths()) == ("applied", {})

    def test_another_callers_job_still_supersedes_the_retry(self, worker):
        enqueue_from(self.running, keyed.using(delay=60))
        new = keyed.using(delay=60).enqueue()

        assert worker.retry(self.running) == "cancelled"
        assert self.first.info().superseded_by == new.id

    def test_a_job_of_another_task_with_that_key_is_no_successor(self, worker):
        mark.using(key=7).enqueue(1)
        [other] = worker.claim()
        enqueue_from(other, keyed.using(delay=60))

        assert worker.retry(self.running) == "cancelled"


@pytest.mark.real_redis
def test_a_series_that_piles_up_retries_makes_dead_letters_instead(worker):
    keyed.enqueue()
    for _ in range(201):
        [running] = worker.claim()
        enqueue_from(running, keyed)
        worker.settle(Settlement(running, EventKind.POSTPONED, delay=3600))

    assert depths() == {"ready": 1, "scheduled": 199, "dead": 2}
    assert get_queue().discard(error="TooManyRetries") == 2


@pytest.mark.parametrize("new_queue", ["default", "mail"])
class TestAfterARename:
    """`before` is the task as an earlier release declared it, and `after` as this one does."""

    @pytest.fixture(autouse=True)
    def releases(self, scratch_registry, new_queue):
        self.before = delayed_task(name="old")(lambda: None).using(key=7)
        del registry._by_name["old"]
        alias = "old" if new_queue == "default" else "default:old"
        task = delayed_task(name="new", queue=new_queue, aliases=[alias])(lambda: None)
        self.after, self.handle = task.using(key=7), task.by_key(7)

    def test_the_key_still_finds_moves_and_cancels_the_old_job(self):
        old = self.before.using(delay=60).enqueue()

        assert self.handle.info().id == old.id
        assert (self.handle.reschedule(delay=0), old.state) == ("applied", "ready")
        assert (self.handle.cancel(), old.state) == ("applied", "cancelled")

    def test_a_new_job_replaces_the_old_one(self):
        old, new = self.before.enqueue(), self.after.enqueue()

        assert (old.state, old.info().superseded_by, new.state) == ("cancelled", new.id, "ready")

    def test_a_new_job_yields_to_the_old_one_with_keep(self):
        old, new = self.before.enqueue(), self.after.using(on_conflict="keep").enqueue()

        assert (new.state, new.info().superseded_by, old.state) == ("cancelled", old.id, "ready")

    def test_the_old_jobs_retry_is_superseded(self, worker):
        old = self.before.enqueue()
        [running] = worker.claim()
        new = self.after.using(delay=60).enqueue()

        assert worker.retry(running) == "cancelled"
        assert old.info().superseded_by == new.id

    def test_the_old_job_is_retried_after_it_has_enqueued_its_successor(self, worker):
        self.before.enqueue()
        [running] = worker.claim()
        successor = enqueue_from(running, self.after.using(delay=60))

        assert (worker.retry(running), successor.state) == ("scheduled", "scheduled")

    def test_an_old_dead_letter_is_replayed_only_onto_a_free_key(self):
        old, new = dead_letter(self.before), self.after.enqueue()
        with pytest.raises(KeyTaken):
            old.replay()

        new.cancel()
        assert get_queue().replay(task=self.after) == 1
        assert self.handle.info().id == old.id

    def test_a_replay_supersedes_the_retry_of_a_job_that_is_running(self, new_queue):
        old, new = dead_letter(self.before), self.after.enqueue()
        worker = HandWorker(new_queue)
        [running] = worker.claim()

        assert old.replay() == "applied"

        assert worker.retry(running) == "cancelled"
        assert new.info().superseded_by == self.handle.info().id == old.id
