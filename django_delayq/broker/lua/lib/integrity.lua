-- Checks that the indexes still have every job. Redis evicts whole keys, so it is enough to compare
-- their sizes and to look up a few sample jobs in each index that should have them.
-- Uses: states depths seals

local MAX_SAMPLES = 100

local function sum_of_scores(key)
  local sum, entries = 0, redis.call('ZRANGE', key, 0, -1, 'WITHSCORES')
  for i = 2, #entries, 2 do sum = sum + entries[i] end
  return sum
end

function are_tasks_counted() return sum_of_scores(TASKS) == count_jobs() end

-- Returns the two keys that a limited job must be in to get its turn, or nil if it is missing.
local function keys_of_turn(job)
  local lane, group = job.lane, group_of(job)
  local line = line_key(lane, group)
  if not redis.call('ZSCORE', line, job.token) then return nil end
  if redis.call('ZSCORE', turns_key(lane), group) then return line, turns_key(lane) end
  local own = blocked_key(job.task .. ' ' .. group)
  if redis.call('SISMEMBER', own, lane) == 1 then return line, own end
  -- The job may wait for a slot under another of the task's names.
  for _, member in ipairs(redis.call('ZRANGE', SLOTS, 0, -1)) do
    local slots, of_group = string.match(member, '^(%S* (.*))\n')
    if of_group == group and redis.call('SISMEMBER', blocked_key(slots), lane) == 1 then
      return line, blocked_key(slots)
    end
  end
end

-- Returns the name of an index that lacks the job. Adds the job's line and turn keys to `keys`.
local function index_without(job, keys)
  local extras, token = job.extras, job.token
  local function lacks(key, member) return not redis.call('ZSCORE', key, member) end
  if extras.about and lacks(ABOUT, about_entry(job)) then return 'about' end
  if extras.expires and UNSTARTED[job.state] and lacks(EXPIRIES, token) then return 'expiries' end
  if job.state == 'running' then return lacks(LEASES, owner_of(job)) and 'leases' end
  if job.state == 'waiting' then
    if lacks(CHORES, 'link ' .. token) then return 'chores' end
    return redis.call('HEXISTS', NEEDS, token) == 0 and 'needs'
  end
  if job.state == 'scheduled' and extras.limited then
    local line, turn = keys_of_turn(job)
    if not line then return 'lines' end
    keys[#keys + 1] = line
    keys[#keys + 1] = turn
  end
end

local function sample_tokens(lanes)
  local tokens = {}
  local function add(member) tokens[#tokens + 1] = member and string.sub(member, -20) end
  for _, key in ipairs({ ABOUT, EXPIRIES }) do add(redis.call('ZRANGE', key, -1, -1)[1]) end
  add(redis.call('ZRANGE', WAITING, 0, 0)[1])
  for _, lane in ipairs(lanes) do
    if string.find(lane.name, ':') then
      add(redis.call('ZRANGE', scheduled_key(lane.name), 0, 0)[1])
      local group = redis.call('ZRANGE', turns_key(lane.name), -1, -1)[1]
      add(group and redis.call('ZRANGE', line_key(lane.name, group), 0, 0)[1])
    end
  end
  local from = '-'
  for _ = 1, MAX_SAMPLES do
    local member = redis.call('ZRANGE', RUNNING, from, '+', 'BYLEX', 'LIMIT', 0, 1)[1]
    if not member then break end
    add(member)
    from = '(' .. string.match(member, '^%S*') .. '!'
  end
  return tokens
end

local function are_categories_complete(count, keys)
  if sum_of_scores(CATEGORIES) < count then return false end
  local groups = redis.call('ZRANGE', CATEGORIES, -MAX_SAMPLES, -1)
  for _, group in ipairs(groups) do
    keys[#keys + 1] = DEAD .. ':' .. group
    if redis.call('EXISTS', keys[#keys]) == 0 then return false end
  end
  return true
end

-- Returns the names of the damaged indexes. Stores in META what condition() and the next call need.
function find_damage(read_only)
  local depths, dead = count_depths(), redis.call('ZCARD', DEAD)
  local found, keys = {}, {}
  local placed = depths.scheduled + depths.held + depths.ready + dead
    + redis.call('ZCARD', RUNNING) + redis.call('ZCARD', WAITING)
  if placed ~= count_jobs() then found[#found + 1] = 'indexes' end
  if indexes_in_doubt and placed > 0 and redis.call('EXISTS', TASKS) == 0
    or not indexes_in_doubt and not are_tasks_counted() then
    found[#found + 1] = 'tasks'
  end
  if dead > 0 and not are_categories_complete(dead, keys) then found[#found + 1] = 'dead-groups' end

  -- An evicted index yields no sample, so also check the previous call's, in META's `witnesses`.
  local samples, visited = table.concat(sample_tokens(depths.lanes), ' '), {}
  for _, token in ipairs(words(samples .. ' ' .. (redis.call('HGET', META, 'witnesses') or ''))) do
    local job = not visited[token] and load(token)
    visited[token] = true
    if job and not job.malformed then found[#found + 1] = index_without(job, keys) or nil end
  end
  if read_only then return found end

  for _, lane in ipairs(depths.lanes) do
    for _, key_of in ipairs({ scheduled_key, ready_key, tombstones_key }) do
      keys[#keys + 1] = key_of(lane.name)
    end
  end
  for _, key in ipairs({
    JOBS, HOLDERS, DELIVERIES, EVENTS, LANES, RUNNING, DEAD, WAITING, EXPIRIES, CHORES, NEEDS,
    LEASES, TASKS, ABOUT, CATEGORIES, limiters_key(false), limiters_key(true),
  }) do table.insert(keys, 1, key) end
  keys = { unpack(keys, 1, math.min(#keys, 10 * MAX_SAMPLES)) }
  for i, key in ipairs(keys) do keys[i] = string.sub(key, #BASE + 1) end
  checked = key_summary(keys) .. '\n' .. cjson.encode(keys)
  redis.call('HSET', META, 'witnesses', samples, 'checked', checked)
  return found
end
