"""Turns calls of a task into jobs in Redis."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from inspect import Parameter

from . import codec, dispatch, ids, keys, signals
from .broker import Batch, get_store, in_batches
from .conf import get_config
from .exceptions import SerializationError
from .handles import Job
from .jobs import State, StoredJob
from .options import Options
from .registry import Declaration

# A token and a payload.
NewJob = tuple[str, bytes]


def prepare(
    declaration: Declaration, options: Options, args: Sequence[object], kwargs: Mapping[str, object]
) -> NewJob:
    """Check and encode a call now, so that errors reach the caller and later changes do not."""
    try:
        declaration.signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{options.name}: {error}. It takes {declaration.signature}.") from None
    try:
        payload = codec.encode_call(args, kwargs, options.overrides(), get_config().max_payload)
    except codec.Refusal as refusal:
        culprit = _argument_name(declaration, refusal.argument)
        raise SerializationError(f"{options.name}: {culprit} {refusal}") from None
    return ids.new_token(), payload


def _argument_name(declaration: Declaration, argument: int | str | None) -> str:
    if argument is None:
        return "the payload"
    if isinstance(argument, int):
        for position, parameter in enumerate(declaration.signature.parameters.values()):
            if parameter.kind is Parameter.VAR_POSITIONAL:
                return f"argument '{parameter.name}[{argument - position}]'"
            if position == argument:
                return f"argument {parameter.name!r}"
    return f"argument {argument!r}"


def enqueue(declaration: Declaration, options: Options, new_job: NewJob) -> Job:
    if dispatch.in_transaction():
        _send_on_commit(declaration, options, [new_job])
    else:
        _send(declaration, options, [new_job])
    return Job(options.queue, new_job[0])


def enqueue_many(
    declaration: Declaration, options: Options, new_jobs: Iterable[NewJob]
) -> list[Job]:
    if dispatch.in_transaction():
        pending = list(new_jobs)
        _send_on_commit(declaration, options, pending)
        return [Job(options.queue, token) for token, _ in pending]

    jobs: list[Job] = []
    try:
        for batch in _in_batches(new_jobs):
            _send(declaration, options, batch)
            jobs += [Job(options.queue, token) for token, _ in batch]
    except Exception as error:
        error.add_note(
            f"enqueue_many() had enqueued the first {len(jobs):,} calls. "
            "Inside atomic(), it checks every call before it sends any."
        )
        raise
    return jobs


def _in_batches(new_jobs: Iterable[NewJob]) -> Iterator[list[NewJob]]:
    return in_batches(new_jobs, lambda new_job: len(new_job[1]))


def _send_on_commit(declaration: Declaration, options: Options, new_jobs: list[NewJob]) -> None:
    def send() -> None:
        for batch in _in_batches(new_jobs):
            _send(declaration, options, batch)

    when = options.when
    template = StoredJob(
        queue=options.queue,
        token="",
        state=State.PENDING,
        version=0,
        due=round((time.time() + when.delay) * 1000) if when.at_millis is None else when.at_millis,
        priority=options.priority,
        attempts=0,
        claim="-",
        task=options.name,
        extras={"key": options.key},
        outcome=b"",
        payload=b"",
    )
    pending = (template._replace(token=token) for token, _ in new_jobs)
    dispatch.on_commit(send, {job.id: job for job in pending})


def _send(declaration: Declaration, options: Options, new_jobs: Sequence[NewJob]) -> None:
    queue, key, on_conflict = options.queue, options.key, options.on_conflict
    names = [options.name]
    if key is not None:
        names = options.names_by_queue()[queue]
        if on_conflict == "keep" and (holder := keys.unstarted_outside(queue, options, key)):
            on_conflict = holder.id

    batch = Batch(
        names, options.when, options.priority, options.keep_millis, key, on_conflict, new_jobs
    )
    if not get_store(queue).enqueue(batch):
        return

    if key is not None:
        for store, subject in keys.places(options, key, outside=queue):
            store.cancel(subject, winner=ids.join(queue, new_jobs[0][0]))
    if signals.job_enqueued.receivers:
        for token, _ in new_jobs:
            signals.job_enqueued.send_robust(declaration.task, job=Job(queue, token))
