-- Finds the jobs that their tasks' limits let start. A lane's head is the one that it gives next.
--
-- Uses: rates

-- For jobs in a line whose task this worker does not know, or knows without limits.
local NO_LIMITS = { name = '', starts = 0, concurrency = 0 }
-- A lane that waits for its rate is looked at this often, in case a deploy has raised that.
local LOOK_AGAIN = 10000
-- A burst waits for a limit that frees within this long.
SOON = 2000

function priority_of(lane) return tonumber(string.match(lane, '^[^:]*')) or 0 end

-- Leaves the lane alone until `time`.
local function rest(lane, time)
  local due = first_score(scheduled_key(lane))
  if not due then return close_lane(lane) end
  redis.call('ZADD', limiters_of(lane), time == math.huge and '+inf' or time, lane)
  redis.call(due <= now and 'SADD' or 'SREM', THROTTLED, lane)
end

-- The slot comes first and the rate last: a group that is blocked uses up no start.
local function find_head(lane, alone)
  local task = string.match(lane, ':(.*)')
  local limits, turns = limits_of(task) or NO_LIMITS, turns_key(lane)
  local suspects = ALONE .. ':' .. task
  local gives_way = not alone
    and (tonumber(redis.call('ZSCORE', limiters_key(true), suspects)) or math.huge) <= now
  local allowed = next_start(limits, gives_way)
  if not alone then allowed = math.min(allowed, now - now % LOOK_AGAIN + LOOK_AGAIN) end

  while budget > 0 do
    spend(0)
    local group, turn = unpack(redis.call('ZRANGE', turns, 0, 0, 'WITHSCORES'))
    turn = group and math.floor(turn) or math.huge
    if turn > now or allowed > now then return rest(lane, math.max(turn, allowed)) end

    local token, due = unpack(redis.call('ZRANGE', line_key(lane, group), 0, 0, 'WITHSCORES'))
    local slot = limits.concurrency > 0 and limits.name .. ' ' .. group
    local free = slot and limits.concurrency - slots_taken(slot) or math.huge
    if not token then
      redis.call('ZREM', turns, group)
    elseif tonumber(due) > now then
      redis.call('ZADD', turns, due, group)
    elseif free <= 0 then
      redis.call('ZREM', turns, group)
      redis.call('SADD', blocked_key(slot), lane)
      redis.call('SADD', THROTTLED, lane)
    elseif free == 1 and gives_way and first_time(line_key(suspects, group)) <= now then
      redis.call('ZADD', turns, now + GIVE_WAY, group)
    else
      return {
        lane = lane, group = group, token = token, due = tonumber(due),
        priority = priority_of(lane), limits = limits, alone = alone,
      }
    end
  end
end

-- By lane. Finding one costs no budget, or with many lanes none would be left for taking one.
function open_heads(alone)
  local heads = {}
  for _, lane in ipairs(redis.call('ZRANGE', limiters_key(alone), '-inf', now, 'BYSCORE')) do
    heads[lane] = find_head(lane, alone)
    if heads[lane] then budget = budget + 1 end
  end
  return heads
end

local function is_before(head, other)
  if head.priority ~= other.priority then return head.priority > other.priority end
  return head.due < other.due or (head.due == other.due and head.token < other.token)
end

function first_head(heads)
  local first
  for _, head in pairs(heads) do
    if not first or is_before(head, first) then first = head end
  end
  return first
end

-- Groups take turns, so one that was served goes behind all that are due, if only by a fraction.
local function go_to_the_back(lane, group)
  local turns = turns_key(lane)
  local last = redis.call('ZRANGE', turns, string.format('(%d', now + 1), now,
    'BYSCORE', 'REV', 'LIMIT', 0, 1, 'WITHSCORES')[2]
  redis.call('ZADD', turns, 'XX', math.min((last or now) + 0.001, now + 0.999), group)
end

function take_head(heads, head, start)
  local lane, group = head.lane, head.group
  local job = load_or_set_aside(head.token, head.token)
  if job and job.state == 'scheduled' and job.lane == lane and group_of(job) == group then
    start(job, head.limits)
    go_to_the_back(lane, group)
  else
    leave_line(lane, group, head.token)
  end
  -- The task's other lanes may have counted on the same start or slot.
  for other_lane, other in pairs(heads) do
    if other.limits.name == head.limits.name then
      heads[other_lane] = find_head(other_lane, head.alone)
    end
  end
end

function charge(job, limits)
  if limits and limits.concurrency > 0 then take_slot(job, limits.name .. ' ' .. group_of(job)) end
  count_start(limits, job)
  count_start(queue_limits, job)
end

function a_limit_frees_soon(alone)
  local soon = redis.call('ZRANGE', limiters_key(alone), '-inf', now + SOON, 'BYSCORE')
  for _, lane in ipairs(soon) do
    if is_throttled(lane) then return true end
  end
  return false
end
