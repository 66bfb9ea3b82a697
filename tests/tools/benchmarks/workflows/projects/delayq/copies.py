"""Copies a run that waits, with its record, events, journal and job, in SQL and in Lua.

The copies are ballast. A real run's hashes depend on its id and key, so a copy is never woken.
"""

from concurrent.futures import ThreadPoolExecutor

from django.db import connection
from redis import Redis

from django_delayq.models import JobEvent, JobRecord, JournalEntry, WorkflowRun
from tests.tools.benchmarks.peers.contenders import setup

_AT_ONCE = 10_000
_TIME_DIGITS = 9  # of a token's 20. A copy keeps these, and has its number in the other 11.
_HASH = "md5(n::text)"

_IN_REDIS = """
local base, original, stem, key, first, last = unpack(ARGV)
local job = redis.call('HGET', base .. 'jobs', original)
local due = redis.call('ZSCORE', base .. 'asleep', original)
local task = string.match(job, '(%S+)\\n')
for n = tonumber(first), tonumber(last) do
  local token = stem .. string.format('%011x', n)
  redis.call('HSET', base .. 'jobs', token, (string.gsub(job, key, n)))
  redis.call('HSET', base .. 'keys', task .. ' ' .. n, token)
  redis.call('ZADD', base .. 'scheduled:0', due, token)
  redis.call('ZADD', base .. 'asleep', due, token)
end
redis.call('ZINCRBY', base .. 'tasks', last - first + 1, task)
"""


def add(job_id, count):
    """Gives the copies the keys from 1 to `count`."""
    key = JobRecord.objects.get(pk=job_id).key
    queue, _, token = job_id.rpartition(".")
    stem = token[:_TIME_DIGITS]
    new_id, payload = f"'{queue}.{stem}' || lpad(to_hex(n), 11, '0')", _with_own("payload", key)
    tables = [
        (JobRecord, "job_id", {"key": "n::text", "payload": payload}),
        (JobEvent, "record_id", {}),
        (WorkflowRun, "job_id", {"key": _HASH, "held_key": _HASH}),
        (JournalEntry, "job_id", {"payload": payload}),
    ]
    with ThreadPoolExecutor(len(tables)) as pool:
        copying = [
            pool.submit(_copy_rows, model, link, job_id, own | {link: new_id}, count)
            for model, link, own in tables
        ]
        with Redis.from_url(setup()["url"]) as client:
            for first in range(1, count + 1, _AT_ONCE):
                last = min(first + _AT_ONCE - 1, count)
                client.eval(_IN_REDIS, 0, f"delayq:{{{queue}}}:", token, stem, key, first, last)
        for each in copying:
            each.result()


def _with_own(column, key):
    return f"replace({column}, '{key}', n::text)"


def _copy_rows(model, link, job_id, own, count):
    table, fields = model._meta.db_table, model._meta.concrete_fields
    columns = [field.column for field in fields if field is not model._meta.auto_field]
    names = ", ".join(f'"{name}"' for name in columns)
    values = ", ".join(own.get(name, f'"{name}"') for name in columns)
    with connection.cursor() as cursor:
        cursor.execute(
            f"WITH original AS MATERIALIZED (SELECT * FROM {table} WHERE {link} = %s) "
            f"INSERT INTO {table} ({names}) "
            f"SELECT {values} FROM generate_series(1, {count}) n, original",
            [job_id],
        )
        cursor.execute(f"VACUUM ANALYZE {table}")
    connection.close()
