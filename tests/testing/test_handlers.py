"""`on_dead` and `when=` as a user declares and tests them."""

import pytest
from django.utils import translation

from django_delayq import Fatal, InvalidOption, Retry, current_job, delayed_task, get_job

pytestmark = pytest.mark.django_db


def fail():
    raise Fatal("gone")


@pytest.mark.parametrize("audit", ["all", "failures", "off"])
@pytest.mark.parametrize("queue", ["default", "mail"])
def test_the_handler_gets_the_arguments_the_context_and_the_error(delayq, configure, audit, queue):
    configure(AUDIT=audit)
    seen = []

    @delayed_task(queue=queue)
    def mark_failed(pk, *, kind):
        [dead] = current_job().prerequisites
        assert current_job().errors() == [get_job(dead).info().error]
        seen.append((pk, kind, translation.get_language(), dead, current_job().errors()[0].message))

    @delayed_task(on_dead=mark_failed, retry=Retry(delays=[60]))
    def export(export_id, *, kind):
        raise ValueError(f"attempt {current_job().attempt}")

    delayq.allow_failures(ValueError)
    with translation.override("de"):
        job = export.enqueue({1, 2}, kind="pdf")
    delayq.advance(59)
    assert seen == []

    delayq.advance(1)

    assert seen == [({1, 2}, "pdf", "de", job.id, "attempt 2")]


def test_each_tick_that_dies_is_handled(delayq, declare, log):
    declare("tick", fail, every=60, on_dead=declare("handler"))
    delayq.allow_failures()

    delayq.advance(120)

    assert [label for label, _ in log] == ["tick", "handler"] * 2


def test_a_call_can_choose_another_handler_or_none(delayq, declare, log):
    task = declare("task", fail, on_dead=declare("usual"))
    task.using(on_dead=declare("chosen")).enqueue()
    task.using(on_dead=None).enqueue()
    delayq.allow_failures()

    delayq.run()

    assert [label for label, _ in log] == ["task", "task", "chosen"]


def test_a_handler_that_dies_has_only_its_declared_handler_so_chains_end(delayq, declare, log):
    task = declare("task", fail, on_dead=declare("last", fail))
    task.using(on_dead=task).enqueue()
    delayq.allow_failures()

    delayq.run()

    assert [label for label, _ in log] == ["task", "task", "last"]


def test_a_chain_goes_on_after_a_failure(delayq, declare, log):
    first = declare("first", fail, delay=60).enqueue()
    for when in ("succeeded", "finished", "failed"):
        declare(when).using(after=first, when=when).enqueue()
    delayq.allow_failures()

    delayq.advance(3600)

    assert sorted(log) == [("failed", 60), ("finished", 60), ("first", 60)]


@pytest.mark.parametrize("handler", [fail, "app.tasks.handler", True])
def test_a_handler_must_be_a_task(declare, handler):
    with pytest.raises(InvalidOption, match=r"on_dead must be a task.*Put @delayed_task on"):
        declare(on_dead=handler)


def test_options_that_a_handler_would_lose_are_refused(declare):
    with pytest.raises(InvalidOption, match="not a copy from using"):
        declare(on_dead=declare("handler").using(delay=5))


@pytest.mark.parametrize(
    "handler", [lambda: 0, lambda a: 0, lambda a, b: 0, lambda a, b, *, c=0: 0, lambda a, b=0: 0]
)
def test_a_handler_that_cannot_take_every_call_is_refused_at_once(handler):
    with pytest.raises(InvalidOption, match="on_dead gets the same arguments, but handler takes"):
        delayed_task(
            lambda a, b=0, *, c=0: 0, name="task", on_dead=delayed_task(handler, name="handler")
        )


def test_a_keyword_that_the_handler_lacks_is_an_error_at_the_call(delayq):
    handler = delayed_task(lambda pk: 0, name="handler")
    task = delayed_task(lambda export_id: 0, name="task", on_dead=handler)

    with pytest.raises(TypeError, match=r"task: on_dead .* handler takes \(pk\)"):
        task.enqueue(export_id=1)
    assert delayq.jobs() == []
