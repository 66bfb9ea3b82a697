-- Stores limited tasks' jobs apart from the others, in one line per lane and concurrency group, and
-- the slots that they take. It knows no limits: it only says where and when a claim should check.
--
--   limiters              lane by the earliest time at which it may have a job to give
--   scheduled:<lane>      token by due time, for counting and listing
--   turns:<lane>          group by when it is its turn, unless the group is blocked
--   line:<lane> <group>   token by due time
--   slots                 "<task> <group>\n<token>" of the running jobs, ordered as text
--   blocked:<task> <group>  the lanes in which the group waits for a slot, or for its head
--
-- While `slots` should exist, META's `holder` is the token of one of its jobs.
-- Uses: batches

-- A lock is a slot with this and its number in place of a task's name. See lib/locks.lua.
LOCK_PREFIX = 'lock#'
function turns_key(lane) return BASE .. 'turns:' .. lane end
function line_key(lane, group) return BASE .. 'line:' .. lane .. ' ' .. group end
function blocked_key(slot) return BASE .. 'blocked:' .. slot end

function group_of(job) return job.extras.group or '' end
function limiters_of(lane) return limiters_key(string.sub(lane, 1, #ISOLATED) == ISOLATED) end

-- The first time in `limiters` before this call changed it. Workers already wake up for that one.
local known_opening

function wake_for_opened_lanes()
  if known_opening and first_time(limiters_key(false)) < known_opening then wake('work') end
end

function offer_turn(lane, group, time)
  known_opening = known_opening or first_time(limiters_key(false))
  redis.call('ZADD', turns_key(lane), 'LT', time, group)
  redis.call('ZADD', limiters_of(lane), 'LT', time, lane)
  if not defer_wakeups then wake_for_opened_lanes() end
end

-- Gives the group its turn back in each lane in which it was blocked.
function reopen_lanes(name, group)
  for _, lane in ipairs(redis.call('SPOP', blocked_key(name .. ' ' .. group), 2 * BUDGET)) do
    local due = first_score(line_key(lane, group))
    if due then offer_turn(lane, group, math.max(due, now)) end
  end
end

-- Gives the group a turn by `time` in its task's lanes of every priority.
function offer_turns(task_names, group, time)
  for _, limiters in ipairs({ limiters_key(false), limiters_key(true) }) do
    for _, lane in ipairs(redis.call('ZRANGE', limiters, 0, -1)) do
      for name in each_name(task_names) do
        local due = name == string.match(lane, ':(.*)') and first_score(line_key(lane, group))
        if due then offer_turn(lane, group, math.max(due, time)) end
      end
    end
  end
end

function join_line(job)
  job.lane = lane_of(job)
  local line = line_key(job.lane, group_of(job))
  local is_first = job.due < first_time(line)
  -- A job is in its line already only after an eviction, which may have taken the line's turn.
  if redis.call('ZADD', line, job.due, job.token) == 0 or is_first then
    offer_turn(job.lane, group_of(job), job.due)
  end
  redis.call('ZADD', scheduled_key(job.lane), job.due, job.token)
end

-- Lets the rest of the job's line go ahead until `time`. join_line() gives the job its place back.
function move_back_in_line(job, time)
  redis.call('ZADD', line_key(job.lane, group_of(job)), time, job.token)
  redis.call('ZADD', scheduled_key(job.lane), time, job.token)
end

function close_lane(lane)
  redis.call('ZREM', limiters_of(lane), lane)
  redis.call('SREM', THROTTLED, lane)
end

-- This may leave the group's turn too early. The claim that reaches the turn corrects it.
function leave_line(lane, group, ...)
  local line = line_key(lane, group)
  redis.call('ZREM', line, ...)
  redis.call('ZREM', scheduled_key(lane), ...)
  if redis.call('EXISTS', line) == 1 then return end
  redis.call('ZREM', turns_key(lane), group)
  if redis.call('EXISTS', scheduled_key(lane)) == 0 then close_lane(lane) end
end

-- A task takes slots under each of its names. Returns the fullest "<name> <group>" and its count.
function fullest_slots(names, group)
  local fullest, most = nil, -1
  flush_writes(SLOTS)
  for name in each_name(names) do
    local slots = name .. ' ' .. group
    -- "\v" is the character after the newline.
    local count = redis.call('ZLEXCOUNT', SLOTS, '[' .. slots .. '\n', '(' .. slots .. '\v')
    if count > most then fullest, most = slots, count end
  end
  return fullest, most
end

-- Whether this call has set `holder`.
local has_holder = false

function take_slot(job, names)
  job.extras.slot = names
  if not has_holder then redis.call('HSET', META, 'holder', job.token) end
  has_holder = true
  for name in each_name(names) do
    write('ZADD', SLOTS, '0', name .. ' ' .. group_of(job) .. '\n' .. job.token)
  end
end

-- Each "<name> <group>" in which the batch has freed a slot, and whether SLOTS existed before that.
local freed, had_slots

local function replace_holder()
  freed = nil
  -- If SLOTS was evicted, `holder` stays as the sign of that.
  if not had_slots then return end
  local member = redis.call('ZRANGE', SLOTS, '0', '0')[1]
  has_holder = member ~= nil
  if member then
    redis.call('HSET', META, 'holder', string.match(member, '[^\n]*$'))
  else
    redis.call('HDEL', META, 'holder')
  end
end

local function release(name, group, token)
  local slots, is_first = name .. ' ' .. group, not freed
  if is_first then
    flush_writes(SLOTS)
    freed, had_slots = {}, redis.call('EXISTS', SLOTS) == 1
  end
  write('ZREM', SLOTS, slots .. '\n' .. token)
  if not freed[slots] and string.sub(name, 1, #LOCK_PREFIX) ~= LOCK_PREFIX then
    reopen_lanes(name, group)
  end
  freed[slots] = true
  if is_first and not at_end_of_batch(replace_holder) then replace_holder() end
end

function release_slot(job)
  for name in each_name(job.extras.slot) do release(name, group_of(job), job.token) end
end

-- Frees the slots of a job whose text is unreadable. Only running jobs have slots to scan.
function release_unknown_slot(token)
  flush_writes(SLOTS)
  -- A claim may have blocked a group since the last release.
  freed = freed and {}
  for _, member in ipairs(redis.call('ZRANGE', SLOTS, 0, -1)) do
    local name, group, holder = string.match(member, '^(%S*) (.*)\n(.*)$')
    if holder == token then release(name, group, token) end
  end
end
