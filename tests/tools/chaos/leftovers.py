"""What Redis still holds once the work is done. No other check looks at the queue's state."""

import json
import os
from typing import NamedTuple

from tests.support import indexes

# By the first word of the key. A kind of key that is in no set is a leak until it is added.
LASTING = {"meta", "schedules", "leases", "lanes", "events", "delivered", "deliveries", "starts"}
FIGURES = {"history", "totals", "workers", "profiles"}
FADING = {"finished", "receipt", "auditor", "dropped", "awaited", "end", "silent", *FIGURES}
FADING |= {"finished-about", "erased", "series-ended"}
# Where a dead letter, or a job that waits for one, has a place.
IDLE = {"jobs", "keys", "waiting", "needs", "met", "met-copy", "dependents", "chores", "expiries"}
# An entry of these may stay if it is what the stored jobs call for, and the jobs are judged.
INDEXES = set(indexes.KINDS)

# One script, so that it shows one instant while the periodic task goes on.
_SNAPSHOT = """
local ignored, found = cjson.decode(ARGV[1]), {}
local readers = {
  hash = function(key) return redis.call('HKEYS', key) end,
  list = function(key) return redis.call('LRANGE', key, 0, -1) end,
  set = function(key) return redis.call('SMEMBERS', key) end,
  zset = function(key) return redis.call('ZRANGE', key, 0, -1) end,
}
for _, key in ipairs(redis.call('KEYS', '*')) do
  local queue, name = string.match(key, '{(.-)}:(.*)')
  if name == 'meta' and redis.call('HEXISTS', key, 'paused') == 1 then
    table.insert(found, 1, { queue, name, 'paused' })
  end
  local rule = ignored[string.match(name, '^[^:]*')]
  -- A task's rate window may stay, but a group's may not.
  if string.find(name, '^starts:.+:') then rule = nil end
  if not rule or (rule == 'fading' and redis.call('PTTL', key) == -1) then
    local reader = readers[redis.call('TYPE', key).ok]
    for _, member in ipairs(reader and reader(key) or { '' }) do
      if name == 'keys' then member = member .. ' ' .. redis.call('HGET', key, member) end
      if not string.find(member, '^#seal') then found[#found + 1] = { queue, name, member } end
    end
  end
end
return found
"""


class Entry(NamedTuple):
    queue: str
    key: str
    member: str
    is_wrong: bool = False  # an index disagrees with the jobs here


def read(client):
    rules = dict.fromkeys(LASTING, "lasting") | dict.fromkeys(FADING, "fading")
    found = client.eval(_SNAPSHOT, 0, json.dumps(rules))
    wrong = [
        Entry(queue, key, f"{member!r} at {score}, where the jobs call for {expected}", True)
        for queue, key, member, score, expected in indexes.mismatches(client)
    ]
    return [Entry(*map(os.fsdecode, entry)) for entry in found] + wrong


def unexplained(entries, waiting_on):
    """Dead letters stay, and so do the jobs that wait for them. Nothing else may."""
    dead = {f"{entry.queue}.{entry.member}" for entry in entries if entry.key == "dead"}
    tokens = [job_id.partition(".")[2] for job_id in dead | waiting_on(dead)]
    met = {(queue, member) for queue, key, member, _ in entries if key.startswith("met:")}

    def may_stay(queue, key, member, is_wrong):
        if key.partition(":")[0] in INDEXES:
            return not is_wrong
        if key == "order":
            # One member for each task says that its jobs have been listed.
            return member.startswith("#") and member.endswith(" done")
        if key in ("results", "readers"):
            return (queue, member) in met or member == "#seal"
        is_theirs = any(token in key or token in member for token in tokens)
        return is_theirs and key.partition(":")[0] in IDLE

    return ["{} has {} {}".format(*entry) for entry in entries if not may_stay(*entry)]
