-- Replays and discards. ARGV[first] to ARGV[last] are as in replay.lua and discard.lua.

-- The names of the extras that do not survive a replay, filled in from core/fields.py.
local CLEARED_BY_REPLAY = {{cleared_by_replay}}

-- A restore raises a dead letter's version, and keeps the version at its death in `dead_since`.
local function is_same_death(job, version)
  version = tonumber(version)
  return (job.extras.dead_since or job.version) <= version and version <= job.version
end

local function replay_one(argument)
  local token, version, priority, keep, names =
    string.match(argument, '^(%S+) (%d+) (%S+) (%S+) (.+)$')
  names = words(names)
  local job = load(token)
  if not job or job.state ~= 'dead' or not is_same_death(job, version) then return 'not_found' end
  local key = job.extras.key
  if key and unstarted_among(holders_by_names(names, key)) then return 'key_taken' end

  job.task, job.priority, job.keep = names[1], tonumber(priority), tonumber(keep) or job.keep
  local extras = job.extras
  local level = extras.workflow and extras.cancel -- The run may have died before it was told.
  for _, name in ipairs(CLEARED_BY_REPLAY) do extras[name] = nil end
  extras.cancel = level
  extras.troubled, extras.waits = 1, extras.waits and now
  if key then take_key(job, names) end
  schedule_at(job, 'replayed', now)
  return 'applied'
end

function replay(first, last)
  set_actor(ARGV[first])
  local outcomes = {}
  for i = first + 1, last do outcomes[i - first] = replay_one(ARGV[i]) end
  return table.concat(outcomes, ' ')
end

function discard(first, last)
  set_actor(ARGV[first])
  local tokens = {}
  for i = first + 1, last do
    local token, version = string.match(ARGV[i], '^(%S*) ?(%d*)')
    local job = load(token) or (redis.call('ZSCORE', DEAD, token) and as_malformed(token, token))
    -- A malformed job gets a new version each time it is read, so its version cannot be compared.
    local is_as_seen = job and (version == '' or job.malformed or is_same_death(job, version))
    if is_as_seen and job.state == 'dead' then
      transition(job, 'discarded', 'discarded')
      tokens[#tokens + 1] = token
    end
  end
  return table.concat(tokens, ' ')
end
