-- Finds the jobs that their tasks' limits allow to start. A lane's head is its next such job.
-- Uses: rates limit_recovery order_heads

-- For jobs in a line whose task this worker does not know, or knows without limits.
local NO_LIMITS = { names = '', starts = 0, concurrency = 0 }
-- A lane that waits for its rate is checked this often, in case a deploy has raised the rate.
local RECHECK_MILLIS = 10000
-- For each multiple of this many groups in a lane, a group that waits for its own rate is checked
-- one interval later. So the checks cost Redis no more as the groups multiply.
local RECHECKED_GROUPS = 1000
-- A prefetched job takes a slot that an idle worker could use sooner. So prefetched jobs leave half
-- of the slots free, and at least this many.
local RESERVED_SLOTS = 16
-- A burst worker waits for a limit that frees within this many milliseconds.
SOON = 2000

-- A burst worker also waits out the pause after a loss of data.
function burst_waits_until() return math.max(now + SOON, lost_at and lost_at + lease_millis or 0) end

function priority_of(lane) return tonumber(string.match(lane, '^[^:]*')) or 0 end

-- Makes claims skip the lane until `time`.
local function defer_lane(lane, time)
  local due = first_score(scheduled_key(lane))
  if not due then return close_lane(lane) end
  redis.call('ZADD', limiters_of(lane), time == math.huge and '+inf' or time, lane)
  redis.call(due <= now and 'SADD' or 'SREM', THROTTLED, lane)
end

-- Returns when to check the group again if its hold or its rate allows no start now, or else nil.
local function group_waits_until(lane, task, limits, group, gives_way)
  local time = end_of_hold(task, group)
  local own = time <= now and limits_of_group(limits, group)
  if own then
    check_windows(own)
    time = math.max(end_of_recovery(limits), next_start(own, gives_way))
  end
  if time <= now then return nil end
  if not own or limiters_of(lane) == limiters_key(true) then return time end
  local intervals = math.ceil(redis.call('ZCARD', turns_key(lane)) / RECHECKED_GROUPS)
  return math.min(time, now - now % RECHECK_MILLIS + intervals * RECHECK_MILLIS)
end

-- Returns the lane's head, or nil. A group that has to wait uses up none of the task's rate.
local function find_head(lane, isolated)
  local task = string.match(lane, ':(.*)')
  local limits, turns = limits_of(task) or NO_LIMITS, turns_key(lane)
  local isolated_lane = ISOLATED .. ':' .. task
  local has_poison = not isolated
    and (tonumber(redis.call('ZSCORE', limiters_key(true), isolated_lane)) or math.huge) <= now
  local allowed = math.max(recovered_at(limits), next_start(limits, has_poison))
  if not isolated then allowed = math.min(allowed, now - now % RECHECK_MILLIS + RECHECK_MILLIS) end

  while budget > 0 do
    spend(0)
    local group, turn, _, next_turn = unpack(redis.call('ZRANGE', turns, '0', '1', 'WITHSCORES'))
    turn = group and math.floor(turn) or math.huge
    if turn > now or allowed > now then return defer_lane(lane, math.max(turn, allowed)) end

    local token, due = unpack(redis.call('ZRANGE', line_key(lane, group), '0', '0', 'WITHSCORES'))
    local slots, taken = nil, -math.huge
    if limits.concurrency > 0 then slots, taken = fullest_slots(limits.names, group) end
    local free = limits.concurrency - taken
    local gives_way = has_poison and first_time(line_key(isolated_lane, group)) <= now
    local opens = token and group_waits_until(lane, task, limits, group, gives_way)
    if not token then
      redis.call('ZREM', turns, group)
    elseif tonumber(due) > now then
      redis.call('ZADD', turns, due, group)
    elseif opens then
      redis.call('ZADD', turns, opens, group)
      redis.call('SADD', THROTTLED, lane)
    elseif free <= 0 then
      redis.call('ZREM', turns, group)
      redis.call('SADD', blocked_key(slots), lane)
      redis.call('SADD', THROTTLED, lane)
    elseif free == 1 and gives_way then
      redis.call('ZADD', turns, now + GIVE_WAY, group)
    else
      local head, later = {
        group = group, token = token, due = tonumber(due), limits = limits, free = free,
        -- Whether the next job needs another look at the lane.
        goes_alone = has_poison or limits.is_ordered or limits.group_rate
          or next_turn and math.floor(next_turn) <= now,
      }
      if limits.is_ordered then head, later = use_order_heads().find(lane, head, turn) end
      if not later then
        -- Refund this step, or many lanes would leave no budget for taking a head.
        budget = budget + 1
        return head
      end
      if later > now then redis.call('ZADD', turns, later, group) end
    end
  end
end

-- Returns the limited lanes that may have a job to start now, the highest priority last.
function open_lanes(isolated)
  local lanes = {}
  for i, name in ipairs(redis.call('ZRANGE', limiters_key(isolated), '-inf', now, 'BYSCORE')) do
    lanes[i] = { name = name, priority = priority_of(name), isolated = isolated }
  end
  table.sort(lanes, function(lane, other) return lane.priority < other.priority end)
  return lanes
end

local function is_before(head, other)
  return head.due < other.due or (head.due == other.due and head.token < other.token)
end

-- Returns the open lane whose head starts next, without checking lanes of a lower priority.
function first_lane(lanes)
  local first
  for i = #lanes, 1, -1 do
    local lane = lanes[i]
    if budget <= 0 or (first and lane.priority < first.priority) then break end
    lane.head = lane.head or find_head(lane.name, lane.isolated)
    if not lane.head then
      table.remove(lanes, i)
    elseif not first or is_before(lane.head, first.head) then
      first = lane
    end
  end
  return first
end

-- Groups take turns: one that was served goes behind all due groups, if only by a fraction.
local function go_to_the_back(lane, group)
  local turns = turns_key(lane)
  local last = redis.call('ZRANGE', turns, string.format('(%d', now + 1), now,
    'BYSCORE', 'REV', 'LIMIT', 0, 1, 'WITHSCORES')[2]
  redis.call('ZADD', turns, 'XX', math.min((last or now) + 0.001, now + 0.999), group)
end

-- Returns how many jobs of the head's line the limits let start now, and how many of those may be
-- prefetched. A job with a group never is, since a hold or another group's turn could not stop it.
function room_at(head)
  local limits = head.limits
  if head.goes_alone then return 1, 0 end
  local room = head.free
  local spare = room - math.max(math.ceil(limits.concurrency / 2), RESERVED_SLOTS)
  if limits.starts > 0 then
    local left = starts_left(limits)
    room, spare = math.min(room, left), math.min(spare, left - RESERVED_STARTS)
  end
  return room, head.group == '' and spare or 0
end

-- Starts the lane's head, and up to `count` - 1 jobs behind it that were due by `latest`.
function take_from_line(lanes, lane, count, latest, start)
  local name, head = lane.name, lane.head
  if head.adoptions and head.adoptions < adoptions then
    lane.head = nil
    return
  end
  local tokens = { head.token }
  if count > 1 then
    for _, other in ipairs(lanes) do
      if other ~= lane and other.priority == lane.priority then
        latest = math.min(latest, other.head and other.head.due - 1 or 0)
      end
    end
    if latest >= head.due then
      local line = line_key(name, head.group)
      tokens = redis.call('ZRANGE', line, '-inf', latest, 'BYSCORE', 'LIMIT', '0', count)
    end
  end
  local taken, is_served, known_loss = {}, false, lost_at
  for _, token in ipairs(tokens) do
    local job = load_or_dead_letter(token, token)
    if job and job.state == 'scheduled' and job.lane == name and group_of(job) == head.group then
      job.popped, is_served = true, true
      start(job, head.limits)
      -- A job that has to wait for its lock stays in the line.
      taken[#taken + 1], job.popped = job.popped and token, nil
    else
      taken[#taken + 1] = token
    end
    if budget <= 0 or lost_at ~= known_loss then break end
  end
  -- Redis does not roll back a failed script, so store the jobs as running before unlisting them.
  flush_writes(JOBS)
  flush_writes(RUNNING)
  if taken[1] then leave_line(name, head.group, unpack(taken)) end
  if is_served then go_to_the_back(name, head.group) end
  -- A lane under another of the task's names may have counted on the same start or slot.
  for i = #lanes, 1, -1 do
    local other = lanes[i]
    if other.priority < lane.priority then break end
    if other.head and other.head.limits.names == head.limits.names then other.head = nil end
  end
end

function a_limit_frees_soon(isolated)
  local soon = redis.call(
    'ZRANGE', limiters_key(isolated), '-inf', burst_waits_until(), 'BYSCORE', 'LIMIT', 0, 100)
  for _, lane in ipairs(soon) do
    if is_throttled(lane) then return true end
  end
  return false
end
