-- Stores the holds on groups, and lists the groups' rate windows so that they can be deleted.
--
--   group-limits  "hold:<name>" or "starts:<name>", by the millisecond until which it is needed
--
-- A <name> is "<task>:<digest of the group>". These outlive the group's jobs, and the digest keeps
-- a forgotten job's group out of them. While the key should exist, META has `grouped`:
-- "1", or until when the key is needed if expire_group_limits.lua has given it a time to live.

GROUP_LIMITS = BASE .. 'group-limits'
-- A claim adds no more than 100 windows for each name, so the sweep keeps up.
local SWEPT_AT_ONCE = 200

-- A group's names, with commas between, from those of its task. Jobs without a group share one.
function group_names(task_names, group)
  return (string.gsub(task_names, '[^,]+', '%0:' .. string.sub(redis.sha1hex(group or ''), 1, 20)))
end

local function unmark()
  has_group_limits = false
  redis.call('HDEL', META, 'grouped')
end

-- Treats the eviction of the key as a loss of data. The new term makes workers refill it.
local is_checked = false
function check_group_limits()
  if is_checked then return end
  is_checked = true
  if not has_group_limits or redis.call('EXISTS', GROUP_LIMITS) == 1 then return end
  local has_expired = has_group_limits ~= '1' and tonumber(has_group_limits) <= now
  unmark()
  if has_expired then return end
  record_loss()
  begin_term()
  wake('work')
end

function group_limit_ends(entry)
  return has_group_limits and tonumber(redis.call('ZSCORE', GROUP_LIMITS, entry)) or 0
end

function extend_group_limit(entry, time)
  check_group_limits()
  redis.call('ZADD', GROUP_LIMITS, 'GT', string.format('%d', time), entry)
  if has_group_limits == '1' then return end
  has_group_limits = '1'
  redis.call('HSET', META, 'grouped', has_group_limits)
  redis.call('PERSIST', GROUP_LIMITS)
end

function remove_group_limits(...)
  check_group_limits()
  redis.call('ZREM', GROUP_LIMITS, ...)
  if redis.call('EXISTS', GROUP_LIMITS) == 0 then unmark() end
end

-- Keeps a group's jobs from starting before `time`. A hold that ends later stays as it is.
function hold_group(task_names, group, time)
  if time <= now then return end
  for name in each_name(group_names(task_names, group)) do
    extend_group_limit('hold:' .. name, time)
  end
end

-- Returns the time from which no hold keeps the group's jobs from starting.
function end_of_hold(task, group)
  if not has_group_limits then return now end
  return math.max(now, group_limit_ends('hold:' .. group_names(task, group)))
end

-- Makes the group's hold end at `time` at the latest.
function shorten_hold(task, group, time)
  redis.call('ZADD', GROUP_LIMITS, 'XX', 'LT', time, 'hold:' .. group_names(task, group))
end

-- Whether a task without limits has a hold on its jobs that have no group.
local held_tasks = {}
function is_task_held(task)
  if held_tasks[task] == nil then held_tasks[task] = end_of_hold(task) > now end
  return held_tasks[task]
end

-- Deletes some of the windows and holds that have run out. Returns when to call it again.
function sweep_group_limits()
  local ended = redis.call('ZRANGE', GROUP_LIMITS, '-inf', now, 'BYSCORE', 'LIMIT', 0, SWEPT_AT_ONCE)
  if ended[1] then
    local keys = {}
    for i, entry in ipairs(ended) do keys[i] = BASE .. entry end
    redis.call('UNLINK', unpack(keys))
    remove_group_limits(unpack(ended))
  end
  local time = first_time(GROUP_LIMITS)
  -- With whole seconds, an idle worker wakes once for many groups.
  return (time <= now or time == math.huge) and time or math.ceil(time / 1000) * 1000
end
