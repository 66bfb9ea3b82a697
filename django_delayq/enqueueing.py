"""Turns calls of a task into jobs."""

from collections.abc import Iterable, Mapping, Sequence
from inspect import Parameter

from . import codec, dispatch, ids, prerequisites, signals, terms
from .broker import Cancel, Subject, in_batches
from .conf import get_config
from .exceptions import InvalidOption, SerializationError
from .handles import Job
from .options import Options
from .outbox import commits
from .outbox.operations import Operation
from .registry import Declaration


def prepare(
    declaration: Declaration, options: Options, args: Sequence[object], kwargs: Mapping[str, object]
) -> bytes:
    """Check and encode a call now, so that errors reach the caller and later changes do not."""
    if options.max_wait is not None and options.key is None:
        raise InvalidOption(
            f"{options.name}: max_wait limits how long replacing a key puts its job off, but no "
            "key was given. Pass key= as well."
        )
    try:
        declaration.signature.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{options.name}: {error}. It takes {declaration.signature}.") from None
    try:
        return codec.encode_call(args, kwargs, options.overrides(), get_config().max_payload)
    except codec.Refusal as refusal:
        culprit = _argument_name(declaration, refusal.argument)
        raise SerializationError(f"{options.name}: {culprit} {refusal}") from None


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


def enqueue(declaration: Declaration, options: Options, payload: bytes) -> Job:
    [job] = _submit(declaration, options, dispatch.choose_database(options.database), [payload])
    return job


def enqueue_many(
    declaration: Declaration, options: Options, payloads: Iterable[bytes]
) -> list[Job]:
    alias = dispatch.choose_database(options.database)
    if commits.in_transaction(alias):
        batches = list(in_batches(payloads, len))
        return [job for batch in batches for job in _submit(declaration, options, alias, batch)]

    jobs: list[Job] = []
    try:
        for batch in in_batches(payloads, len):
            jobs += _submit(declaration, options, alias, batch)
    except Exception as error:
        error.add_note(
            f"enqueue_many() had enqueued the first {len(jobs):,} calls. "
            "Inside atomic(), it checks every call before it sends any."
        )
        raise
    return jobs


def _submit(
    declaration: Declaration, options: Options, alias: str, payloads: Sequence[bytes]
) -> list[Job]:
    queue, key = options.queue, options.key
    group = ids.new_group() if key is None else ids.group_of_key(key)
    new_jobs = [(ids.new_token(group), payload) for payload in payloads]
    jobs = [Job(queue, token) for token, _ in new_jobs]
    if options.after:
        prerequisites.announce(options, [job.id for job in jobs])

    elsewhere = {} if key is None else options.names_by_queue()
    elsewhere.pop(queue, None)
    keeps = options.on_conflict == "keep"
    operations = [Operation(queue, terms.batch_of(options, new_jobs), elsewhere if keeps else {})]
    # A job that has the key in a queue which the task has left must hear of its successor.
    for earlier_queue, earlier_names in elsewhere.items():
        cancel = Cancel(Subject(str(key), earlier_names), jobs[0].id, only_running=keeps)
        operations.append(Operation(earlier_queue, cancel))

    def announce(replies: dispatch.Replies) -> None:
        lost_its_key = replies[0]
        if signals.job_enqueued.receivers and not lost_its_key:
            for job in jobs:
                signals.job_enqueued.send_robust(declaration.task, job=job)

    dispatch.submit(operations, alias, announce)
    return jobs
