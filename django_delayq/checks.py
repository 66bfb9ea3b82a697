"""System checks. Those that need Redis run only at a worker's start and under `check --deploy`."""

from collections.abc import Iterator

from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning
from django.db import DEFAULT_DB_ALIAS, connections

from .broker import Server, ServerInfo, get_server, server_info
from .broker.connection import endpoint
from .core import discovery, hooks, registry
from .core.conf import Config, read_config
from .core.text import suggest
from .db import sql, tables
from .db.outbox.aliases import may_have_table
from .exceptions import BrokerUnavailable, ConfigurationError, DelayQError

TAG = "delayq"

_OLDEST_REDIS = (7, 0)


def check_settings(**kwargs: object) -> list[CheckMessage]:
    config, problems = read_config()
    if config.has_address:
        problems = problems or _connection_problems(config)
    problems += [
        f'DELAYQ["IMPORTS"] names {name!r}, which is no module. Correct or remove it.'
        for name in config.imports
        if not discovery.module_exists(name)
    ]
    problems += hooks.problems(config.context)
    if problems:
        return [Error(problem, id="delayq.E001") for problem in problems]
    messages = list(_database_messages(config))
    if not config.eager:
        messages += _engine_messages(config)
    if config.has_address:
        messages += _cache_messages(config)
    return messages


def _connection_problems(config: Config) -> list[str]:
    try:
        endpoint.make_topology(config)
    except ConfigurationError as error:
        return [str(error)]
    return []


def _database_messages(config: Config) -> Iterator[CheckMessage]:
    allow = "Let the router's allow_migrate() accept the django_delayq app on that database."
    for declaration in registry.declarations():
        name, alias = declaration.options.name, declaration.options.atomic
        if alias is None:
            continue
        if alias not in connections:
            problem = f"{name} has atomic={alias!r}, which is no alias in DATABASES."
            yield Error(problem, hint=suggest(alias, connections), id="delayq.E004")
        elif not may_have_table(alias):
            problem = f"{name} is atomic on the database {alias!r}, which cannot have its markers."
            yield Error(problem, hint=allow, id="delayq.E004")
    names = registry.queue_names()
    twins = [name for name in names if sum(name.lower() == other.lower() for other in names) > 1]
    if twins and any("mysql" in database["ENGINE"] for database in connections.settings.values()):
        problem = f"MySQL cannot tell the queues {' and '.join(map(repr, twins))} apart."
        yield Error(
            problem, hint="Give them names that differ in more than case.", id="delayq.E005"
        )
    named = config.outbox if isinstance(config.outbox, tuple) else [DEFAULT_DB_ALIAS]
    for alias in named if config.outbox and settings.DATABASES else ():
        if not may_have_table(alias):
            yield Warning(
                f"The database {alias!r} cannot have an outbox, so jobs are sent after its "
                "transactions commit, and are lost if that fails.",
                hint=f'{allow} Or set DELAYQ["OUTBOX"] to False, or to those that have one.',
                id="delayq.W004",
            )


def _engine_messages(config: Config) -> Iterator[CheckMessage]:
    for alias in _databases_in_use(config):
        database = connections[alias]
        mode = str(database.settings_dict["OPTIONS"].get("transaction_mode")).upper()
        if problem := sql.unsupported_engine(alias):
            yield Error(problem, id=sql.UNSUPPORTED_ENGINE)
        elif database.vendor == "sqlite" and mode not in ("IMMEDIATE", "EXCLUSIVE"):
            yield Warning(
                f"Workers write to the SQLite database {alias!r}, so a transaction that reads and "
                'then writes can fail at once with "database is locked".',
                hint="Add this to your settings, and it waits for its turn: "
                f'DATABASES["{alias}"].setdefault("OPTIONS", {{}})'
                '["transaction_mode"] = "IMMEDIATE"',
                id="delayq.W005",
            )


def _databases_in_use(config: Config) -> list[str]:
    """The databases that are sure to be used. Others' outboxes are used only when written to."""
    aliases = {declaration.options.atomic for declaration in registry.declarations()}
    if registry.keeps_records():
        aliases.add(tables.records_alias())
    if config.outbox:
        aliases.update(config.outbox if isinstance(config.outbox, tuple) else [DEFAULT_DB_ALIAS])
    return [alias for alias in connections if alias in aliases and may_have_table(alias)]


def _cache_messages(config: Config) -> list[CheckMessage]:
    return [
        Warning(
            f"The cache {alias!r} uses the same Redis database as the queue, so clearing it "
            "would hold up every job until a worker has restored it.",
            hint="Give the queue a database of its own: another number at the end of its URL, "
            'in DELAYQ["URL"] or in a django-redis alias that nothing else uses.',
            id="delayq.W001",
        )
        for alias in _caches_sharing_the_database(config)
    ]


def _caches_sharing_the_database(config: Config) -> Iterator[str]:
    for alias, cache in settings.CACHES.items():
        # An alias made for the queue is not used as a cache. The default one always is.
        if alias == config.cache != "default" or "redis" not in cache.get("BACKEND", "").lower():
            continue
        try:
            if endpoint.cache_database(alias) == endpoint.queue_database(config):
                yield alias
        except ValueError:
            continue


def check_redis(**kwargs: object) -> list[CheckMessage]:
    config, problems = read_config()
    if problems:
        return []
    if config.eager:
        return [
            Warning(
                'DELAYQ["EAGER"] is on, so jobs run inside requests, no schedule fires, and timers '
                "and retries are lost when the process ends.",
                hint='Turn it off in production, set DELAYQ["URL"], and run `manage.py runqueue`.',
                id="delayq.W006",
            )
        ]
    try:
        server = get_server()
        shards = server.by_shard(registry.queue_names())
        found = [message for queue, *_ in shards for message in check_node(server, queue)]
    except DelayQError as error:
        # The other errors say what to do.
        is_outage = type(error) is BrokerUnavailable
        hint = "Start Redis, or correct its address in the settings." if is_outage else None
        return [Error(str(error), hint=hint, id="delayq.E002")]
    return list({message.msg: message for message in found}.values())


def check_node(server: Server, queue: str) -> list[CheckMessage]:
    """Check the queue's node. Raises BrokerError if it is unreachable, or refuses our scripts."""
    messages = server_messages(server_info(server, queue))
    if not any(message.is_serious() for message in messages):
        server.run("try_commands", queue)
    return messages


def server_messages(info: ServerInfo) -> list[CheckMessage]:
    messages: list[CheckMessage] = []
    unfit = None
    if info.is_dragonfly:
        unfit = "The server is Dragonfly, whose Lua scripts differ from Redis's."
    elif info.version is not None and info.version < _OLDEST_REDIS:
        unfit = f"Redis {'.'.join(map(str, info.version))} is too old."
    if unfit:
        messages.append(Error(unfit, hint="Use Redis 7.0 or later, or Valkey.", id="delayq.E003"))
    if info.eviction_policy not in (None, "noeviction"):
        harm = "figures, and results that have no record"
        if "allkeys" in str(info.eviction_policy):
            harm = "jobs. Workers restore those that have a record, which can then start late"
        messages.append(
            Warning(
                f"Redis's maxmemory-policy is {info.eviction_policy}, so when it is full it "
                f"deletes {harm}.",
                hint="Set 'maxmemory-policy noeviction', on a Redis that is not also a cache.",
                id="delayq.W002",
            )
        )
    if info.append_only is False:
        messages.append(
            Warning(
                "Redis has no append-only file, so after a crash workers have to restore the jobs "
                "since its last snapshot. Those without a record are lost.",
                hint="Set 'appendonly yes' to turn on AOF persistence.",
                id="delayq.W003",
            )
        )
    return messages
