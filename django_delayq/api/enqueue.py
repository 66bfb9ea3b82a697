"""Turns calls of a task into jobs: encodes the arguments, runs the hooks, and submits them."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from inspect import Parameter
from itertools import chain, repeat
from typing import Any

from .. import signals
from ..broker import Cancel, DirectEnqueue, Enqueue, Target, in_batches
from ..core import codec, conditional, fields, handlers, hooks, ids, registry, runtime
from ..core.conf import get_config
from ..core.options import Options
from ..core.redaction.stored import secrets_override
from ..core.registry import Declaration
from ..core.runtime_context import running_job, signalling
from ..core.text import class_name, counted, describe_parameters
from ..db.outbox import on_commit
from ..db.outbox.operations import Operation
from ..engine import lookup
from ..engine.dependencies import prerequisites
from ..engine.submit import Replies, add_now, choose_database, submit
from ..exceptions import InvalidOption, SerializationError
from .job import Job

# Outside a transaction, enqueue_many() commits after this many batches or this many bytes.
_BATCHES_PER_COMMIT = 10
_BYTES_PER_COMMIT = 1024 * 1024


class Enqueuer:
    """Enqueues one task with one set of options, and computes what its calls share only once."""

    def __init__(self, declaration: Declaration, options: Options) -> None:
        self._declaration = declaration
        self._options = options
        self._overrides = options.overrides()
        self._command = Enqueue.of(options, [])
        self._partition = "" if options.key is None else ids.partition_of_key(options.key)

    @cached_property
    def _direct(self) -> DirectEnqueue:
        return DirectEnqueue(self._options.queue, self._command)

    def prepare(self, args: Sequence[object], kwargs: Mapping[str, object]) -> bytes:
        """Check and encode a call now, so the caller gets any error and may reuse the arguments."""
        return self._encode(args, kwargs, get_config().max_payload)

    def prepare_repeat(self, args: Sequence[object], kwargs: Mapping[str, object]) -> bytes:
        """The payload of a schedule: the call and its context. Each tick adds the overrides."""
        flat_args, flat_kwargs, _ = conditional.split_payload(self.prepare(args, kwargs))
        payload = conditional.join_payload(flat_args, flat_kwargs, {})
        context = _capture(self._options, is_repeat=True)
        return _with_context(self._options, payload, context) if context else payload

    def _encode(self, args: Sequence[object], kwargs: Mapping[str, object], limit: int) -> bytes:
        declaration, options = self._declaration, self._options
        if options.timing:
            raise InvalidOption(
                f"{options.name}: {options.timing[0][0]} belongs to a schedule. Call repeat() "
                "instead of enqueue()."
            )
        if options.max_wait is not None and options.key is None:
            raise InvalidOption(
                f"{options.name}: max_wait limits how long replacing a key puts its job off, but "
                "no key was given. Pass key= as well."
            )
        if "condition" in options.chosen and "after" not in options.chosen:
            raise InvalidOption(
                f"{options.name}: when says how the jobs in after must end, but no after was "
                "given. Pass after= as well."
            )
        try:
            declaration.check_call(args, kwargs)
        except TypeError as error:
            parameters = describe_parameters(declaration.signature)
            raise TypeError(f"{options.name}: {error}. It takes {parameters}.") from None
        if options.on_dead:
            handlers.check_call(options, args, kwargs)
        overrides = self._overrides
        if secrets := secrets_override(options.name, args):
            overrides = overrides | secrets
        try:
            return codec.encode_call(args, kwargs, overrides, limit)
        except codec.EncodeError as error:
            culprit = _argument_name(declaration, error.argument)
            raise SerializationError(f"{options.name}: {culprit} {error}") from None

    def enqueue(self, payload: bytes) -> Job:
        if not hooks.listed_hooks():
            return self._enqueue_one(payload)
        jobs: list[Job] = []
        with runtime.sending(), _wrapped(self._options, jobs):
            jobs.append(self._enqueue_one(payload))
        return jobs[0]

    def enqueue_many(self, calls: Iterable[Sequence[object]]) -> list[Job]:
        payloads = map(self._encode, calls, repeat({}), repeat(get_config().max_payload))
        jobs: list[Job] = []
        wrapped = _wrapped(self._options, jobs) if hooks.listed_hooks() else nullcontext()
        with runtime.sending(), wrapped:
            self._enqueue_batches(payloads, jobs)
        return jobs

    def _enqueue_one(self, payload: bytes) -> Job:
        options = self._options
        if context := _capture(options):
            payload = _with_context(options, payload, context)
        token = ids.new_tokens(1, self._partition)[0]
        return self._send_one(token, payload)

    def _send_one(self, token: str, payload: bytes) -> Job:
        job = Job(self._options.queue, token)
        self._send(choose_database(self._options.database), [[(token, payload)]], [job])
        return job

    def _enqueue_batches(self, payloads: Iterable[bytes], jobs: list[Job]) -> None:
        options = self._options
        if context := _capture(options):
            payloads = (_with_context(options, payload, context) for payload in payloads)
        alias = choose_database(options.database)
        if on_commit.in_transaction(alias):
            for batch in list(in_batches(payloads, len)):
                jobs += self._submit(alias, [batch])
            return

        per_commit = _BATCHES_PER_COMMIT if self._needs_row() else 1
        try:
            for batches in in_batches(
                in_batches(payloads, len), _size, per_commit, _BYTES_PER_COMMIT
            ):
                jobs += self._submit(alias, batches)
        except Exception as error:
            error.add_note(
                f"enqueue_many() had enqueued the first {len(jobs):,} calls. "
                "Inside atomic(), it checks every call before it sends any."
            )
            raise

    def _needs_row(self) -> bool:
        """Whether the job needs a row: to survive a loss until it is recorded, or for its order."""
        options = self._options
        is_needed = options.audit_level == "all" or options.ordered
        return is_needed and get_config().outbox is not False

    def _submit(self, alias: str, batches: Sequence[Sequence[bytes]]) -> list[Job]:
        options = self._options
        jobs: list[Job] = []
        new_jobs = []
        for payloads in batches:
            tokens = ids.new_tokens(len(payloads), self._partition)
            new_jobs.append(list(zip(tokens, payloads, strict=True)))
            jobs += [Job(options.queue, token) for token in tokens]
        self._send(alias, new_jobs, jobs)
        return jobs

    def _send(self, alias: str, new_jobs: list[list[tuple[str, bytes]]], jobs: list[Job]) -> None:
        """Send batches of (token, payload): straight to Redis if that is safe, else by `submit`."""
        options = self._options
        if options.is_conditional:
            new_jobs = [
                [_as_conditional(options.queue, *job) for job in batch] for batch in new_jobs
            ]
        if options.after:
            prerequisites.register(options, [job.id for job in jobs])
        with runtime.sending(job.id for job in jobs):
            if options.key is None and not (self._needs_row() or on_commit.in_transaction(alias)):
                for batch in new_jobs:
                    add_now(self._direct, batch, alias)
                self._send_signal(new_jobs)
            else:
                operations = [each for batch in new_jobs for each in self._operations(batch)]
                submit(operations, alias, partial(self._send_signal, new_jobs))

    def _operations(self, new_jobs: Sequence[tuple[str, bytes]]) -> list[Operation]:
        options = self._options
        queue, key, keeps = options.queue, options.key, options.on_conflict == "keep"
        command = self._command._replace(jobs=new_jobs)
        if key is None:
            return [Operation(queue, command)]
        if series := self._series_extras():
            # A cancel in a former queue could hit the very job that makes this call.
            return [Operation(queue, command._replace(extras={**command.extras, **series}))]
        former_queues = lookup.names_by_queue(options)
        former_queues.pop(queue, None)
        operations = [Operation(queue, command, former_queues if keeps else {})]
        # A queue that the task has left may still have a job with this key, which is superseded.
        for former_queue, former_names in former_queues.items():
            winner = ids.join(queue, new_jobs[0][0])
            cancel = Cancel(Target(key, former_names), winner, only_running=keeps)
            operations.append(Operation(former_queue, cancel))
        return operations

    def _series_extras(self) -> dict[str, int]:
        """The new job's place in a series, if the running job has the same task and key."""
        job = running_job.get()
        if job is None or job.key != self._options.key:
            return {}
        if registry.find(job.task) is not registry.find(self._options.name):
            return {}
        series = job.get(fields.SERIES)
        return {
            fields.SERIES.name: ids.number_of(job.token) if series is None else series,
            fields.SERIES_POSITION.name: job.number(fields.SERIES_POSITION) + 1,
        }

    def _send_signal(
        self, new_jobs: list[list[tuple[str, bytes]]], replies: Replies = ("",)
    ) -> None:
        lost_its_key = replies[0]
        if lost_its_key or not signals.job_enqueued.receivers:
            return
        queue = self._options.queue
        for token, payload in chain(*new_jobs):
            # A worker may finish the job before a receiver reads it.
            operation = Operation(queue, self._command._replace(jobs=[(token, payload)]))
            with signalling(operation.pending_job(token, time.time())):
                signals.job_enqueued.send_robust(self._declaration.task, job=Job(queue, token))


def _as_conditional(queue: str, token: str, payload: bytes) -> tuple[str, bytes]:
    return token, conditional.hide_prerequisites(payload, ids.join(queue, token))


def _size(payloads: Sequence[bytes]) -> int:
    return sum(map(len, payloads))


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


@contextmanager
def _wrapped(options: Options, jobs: list[Job]) -> Iterator[None]:
    """Run the hooks' `wrap_enqueue` around a block that adds to `jobs`."""
    call, is_done = hooks.EnqueueCall(options.name, options.queue), False
    try:
        with ExitStack() as stack:
            for hook in hooks.listed_hooks():
                hooks.enter(stack, hook, hook.wrap_enqueue(call))
            stack.callback(lambda: call.job_ids.extend(job.id for job in jobs))
            yield
            is_done = True
    except Exception as error:
        if is_done:
            error.add_note(f"The call had enqueued {counted(len(jobs), 'job')} when a hook raised.")
        raise


def _capture(options: Options, *, is_repeat: bool = False) -> dict[str, Any]:
    context = {}
    for hook in hooks.all_hooks():
        if (is_repeat and not hook.repeats) or (value := hook.capture()) is None:
            continue
        try:
            context[hook.name] = codec.flatten(value, get_config().max_payload)
        except codec.EncodeError as error:
            culprit = f"the value of {class_name(type(hook))}.capture()"
            raise SerializationError(f"{options.name}: {culprit} {error}") from None
    return context


def _with_context(options: Options, payload: bytes, context: Mapping[str, Any]) -> bytes:
    try:
        return hooks.add_context(payload, context, get_config().max_payload)
    except codec.EncodeError as error:
        culprit = f"the payload with its context ({', '.join(context)})"
        raise SerializationError(f"{options.name}: {culprit} {error}") from None
