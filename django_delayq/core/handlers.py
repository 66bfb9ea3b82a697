"""`on_dead`: checks a task's handler, and builds the handler's job for a death.

The script that makes the dead letter also stores that job (lua/lib/handlers.lua), so neither exists
without the other. A script cannot reach another queue. For a handler there it stores a
placeholder, a waiting job that the resolver replaces with the handler's.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import astuple
from inspect import Parameter, Signature
from typing import Any

from ..exceptions import InvalidOption
from . import codec, fields, ids, registry
from .conditional import hide_prerequisites, join_payload, split_payload
from .conf import AUDIT_LEVELS
from .hooks import CONTEXT
from .job import Failure, Handling, State, StoredJob
from .options import Options
from .redaction.stored import UNREADABLE, TaskSecrets, secrets_override
from .text import describe_parameters

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_VARIABLE = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def check_signature(signature: Signature, handler: str) -> None:
    """Raise unless the handler can take the longest and the shortest call of a task."""
    theirs = _declaration(handler).signature
    named = [each for each in signature.parameters.values() if each.kind not in _VARIABLE]
    required = [each for each in named if each.default is Parameter.empty]
    # Only a call shows what *args and **kwargs stand for.
    bind = theirs.bind if len(named) == len(signature.parameters) else theirs.bind_partial
    for given in (named, required):
        args = [None for each in given if each.kind in _POSITIONAL]
        kwargs = {each.name: None for each in given if each.kind not in _POSITIONAL}
        try:
            bind(*args, **kwargs)
        except TypeError as error:
            raise InvalidOption(_mismatch(handler, error)) from None


def check_call(options: Options, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
    """Raise TypeError unless a call fits the job's handler, and that handler's own."""
    handler = options.on_dead
    while handler:
        declaration = _declaration(handler)
        try:
            declaration.check_call(args, kwargs)
        except TypeError as error:
            raise TypeError(f"{options.name}: {_mismatch(handler, error)}") from None
        handler = declaration.options.on_dead


def _declaration(handler: str) -> registry.Declaration:
    declaration = registry.find(handler.partition(":")[2])
    assert declaration is not None
    return declaration


def _mismatch(handler: str, error: TypeError) -> str:
    declaration = _declaration(handler)
    return (
        f"on_dead gets the same arguments, but {declaration.options.name} takes "
        f"{describe_parameters(declaration.signature)}: {error}. "
        "Give it the task's parameters, or *args and **kwargs."
    )


def options_of(queue: str, name: str) -> Options:
    """A handler's options. The worker of the handler's queue may know a task that we do not."""
    declaration = registry.find(name)
    return declaration.options if declaration else Options(name, queue=queue)


def extras_of(options: Options, about: str | None) -> dict[str, int | str]:
    extras = options.extras() | {fields.IS_HANDLER.name: 1}
    if options.audit_level != "off":
        # Even "failures" records a handler, since a restore does not repeat the death.
        extras |= {fields.AUDIT_LEVEL.name: AUDIT_LEVELS["all"], fields.HAD_TROUBLE.name: 1}
    else:
        extras[fields.AUDIT_LEVEL.name] = AUDIT_LEVELS["off"]
    return extras | {fields.ABOUT.name: about} if about else extras


def token_of(job_id: str, death: int) -> str:
    """The token of the handler's job for a job's nth death, even if Redis loses and repeats it."""
    return ids.token_of_tick(f"{job_id} {death}", ids.created_millis(job_id.rpartition(".")[2]))


def for_death(job: StoredJob, outcome: bytes) -> Handling | None:
    """The handling of a job that dies with `outcome`, or None if it has no handler."""
    try:
        return _for_death(job, outcome)
    except (*UNREADABLE, codec.EncodeError):
        # A payload that is not JSON has no arguments to pass on.
        return None


def _for_death(job: StoredJob, outcome: bytes) -> Handling | None:
    args, kwargs, overrides = split_payload(job.payload)
    handler = overrides.get(fields.ON_DEAD.name)
    # The payload's copy of the task's handler is for a worker whose code lacks the option.
    if fields.HAS_OWN_HANDLER.name not in overrides and (declaration := registry.find(job.task)):
        handler = declaration.options.on_dead or handler
    if not isinstance(handler, str) or fields.HANDLER_QUEUE.name in overrides:
        return None
    options = options_of(*handler.split(":"))

    deaths = int(overrides.get(fields.DEATHS.name, 0)) + 1
    token = token_of(job.id, deaths)
    own = options.overrides() | _inherited(job, overrides, outcome)
    secrets = TaskSecrets(job.task, job.payload).to_list(args)
    secrets += secrets_override(options.name, args).get(fields.SECRETS.name, ())
    if secrets:
        own[fields.SECRETS.name] = list(dict.fromkeys(secrets))
    payload = join_payload(args, kwargs, own)
    if options.queue == job.queue:
        extras, delay = extras_of(options, job.about), math.ceil(options.when.delay * 1000)
    else:
        # The handler's limits, delay and expiry apply in its own queue.
        extras = extras_of(Options(options.name, audit=options.audit), job.about)
        extras[fields.PREREQUISITE_COUNT.name], delay = 1, 0
        destination = {fields.HANDLER_QUEUE.name: options.queue}
        payload = hide_prerequisites(payload, ids.join(job.queue, token), **destination)
    successor = StoredJob(
        queue=job.queue,
        token=token,
        state=State.SCHEDULED,
        version=0,
        due=delay,
        priority=options.priority,
        attempts=0,
        claim="-",
        task=options.name,
        extras=extras,
        outcome=b"",
        payload=payload,
    )
    counted = join_payload(args, kwargs, overrides | {fields.DEATHS.name: deaths})
    return Handling(counted, successor, options.keep_millis)


def _inherited(job: StoredJob, overrides: Mapping[str, Any], outcome: bytes) -> dict[str, Any]:
    """The overrides that a handler's job gets from the dead job."""
    failure = Failure.from_outcome(outcome)
    inherited = {
        fields.PREREQUISITES.name: [job.id],
        # A replay or a discard can remove the error before the handler runs.
        fields.CAUSE.name: failure and astuple(failure),
        CONTEXT: overrides.get(CONTEXT),
    }
    return {name: value for name, value in inherited.items() if value}
