"""Enqueues the job of an `on_dead` handler that is in another queue than the dead job."""

from collections.abc import Iterator

from ...broker import Enqueue
from ...core import conditional, fields, handlers, ids
from ...core.job import StoredJob
from ...db.outbox.operations import Operation
from .. import erasure, lookup
from ..submit import choose_database, submit
from . import prerequisites


def hand_over(placeholder: StoredJob) -> Iterator[str]:
    """Enqueue the handler's job unless it exists, and yield its id. Yields nothing if unsure.

    It is an iterator so that a worker can give its queries a deadline.
    """
    queue, token = str(placeholder.get(fields.HANDLER_QUEUE)), placeholder.token
    [(_, existing, is_certain)] = prerequisites.search(queue, [token])
    if not existing and not is_certain:
        return
    if not existing:
        options = handlers.options_of(queue, placeholder.task)
        payload = conditional.reveal_prerequisites(placeholder.payload, fields.HANDLER_QUEUE.name)
        command = Enqueue.of(options, [(token, payload)])._replace(
            extras=handlers.extras_of(options, placeholder.about)
        )
        # Redis applies a write's id once, also for two workers that both found no job.
        submit([Operation(queue, command, write_id=(token, 1))], choose_database())
        # An erasure since the placeholder was read has searched too early to find this copy.
        if (now := lookup.by_token(placeholder.queue, token)) and now.is_forgotten:
            erasure.forget(choose_database(), job_id=ids.join(queue, token))
    yield ids.join(queue, token)
