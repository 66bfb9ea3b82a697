"""Works out from the stored jobs what Redis's indexes should hold, and compares."""

import json
from collections import Counter, defaultdict
from typing import NamedTuple

# By the first word of the key.
KINDS = ("tasks", "about", "dead", "dead-groups", "retries")

# One script, so that it shows one instant while workers go on.
_SNAPSHOT = """
local kinds, found = cjson.decode(ARGV[1]), {}
for _, key in ipairs(redis.call('KEYS', '*}:*')) do
  local queue, name, kind = string.match(key, '{(.-)}:(([^:]*).*)')
  if name == 'jobs' then
    found[#found + 1] = { queue, name, redis.call('HGETALL', key) }
  elseif kinds[kind] then
    found[#found + 1] = { queue, name, redis.call('ZRANGE', key, 0, -1, 'WITHSCORES') }
  end
end
return found
"""


class Mismatch(NamedTuple):
    """A score is None where the index has, or should have, no such member."""

    queue: str
    key: str
    member: str
    found: float | None
    expected: float | None


def mismatches(client):
    queues = defaultdict(dict)
    for queue, key, flat in client.eval(_SNAPSHOT, 0, json.dumps(dict.fromkeys(KINDS, True))):
        texts = [text.decode(errors="replace") for text in flat]
        queues[queue.decode()][key.decode()] = dict(zip(texts[::2], texts[1::2], strict=True))
    return [found for queue, keys in queues.items() for found in _compare(queue, keys)]


def _compare(queue, keys):
    jobs = keys.pop("jobs", {})
    jobs.pop("#seal", None)
    found = {(key, member): float(keys[key][member]) for key in keys for member in keys[key]}
    expected = _expected(jobs, found)
    for entry in sorted(found.keys() | expected.keys()):
        if found.get(entry) != expected.get(entry):
            yield Mismatch(queue, *entry, found.get(entry), expected.get(entry))


def _expected(jobs, found):
    scores = Counter()
    for token, record in jobs.items():
        head, extras, outcome, _ = record.split("\n", 3)
        state, _, due, *_, task = head.split(" ")
        scores["tasks", task] += 1
        if about := json.loads(extras or "{}").get("about"):
            scores["about", f"{about}\n{token}"] = 0
        # A job's text does not say whether it must be listed as a retry, only whether it may be.
        if state == "sc" and (f"retries:{task}", token) in found:
            scores[f"retries:{task}", token] = int(due)
        if state == "de":
            group = f"{task} {json.loads(outcome[1:])['type'] if outcome[:1] == '!' else ''}"
            died = found.get(("dead", token), -1)
            scores["dead", token] = scores[f"dead:{group}", token] = died
            scores["dead-groups", group] += 1
    return dict(scores)
