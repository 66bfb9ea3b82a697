-- The limits that a worker's code declares, and the sliding windows that count starts.
--
-- Limits are not stored, so a deploy changes them for the jobs that already wait. They come as
-- "\n<task> <starts> <period in milliseconds> <concurrency> <name>,<name>,..." for each name of
-- each limited task, with 0 for what it lacks. The queue's own rate stands under the name "*".
-- A task counts under all its names, so that old and new code see each other's jobs.
--
--   starts:<name>  the latest claims by their time

queue_limits = false
local limits_text = ''
local known_limits = {}

local function starts_key(name) return BASE .. 'starts:' .. name end

local function read_limits(task)
  local _, at = string.find(limits_text, '\n' .. task .. ' ', 1, true)
  if not at then return false end
  local starts, period, concurrency, names =
    string.match(limits_text, '^ (%d+) (%d+) (%d+) (%S+)', at)
  return {
    names = names, starts = tonumber(starts), concurrency = tonumber(concurrency),
    -- A task begins a moment after its claim, and not always the same moment.
    window = period + math.min(math.ceil(period / 50), 1000),
  }
end

-- False for a task without limits.
function limits_of(task)
  if known_limits[task] == nil then known_limits[task] = read_limits(task) end
  return known_limits[task]
end

function set_limits(text)
  limits_text = text
  queue_limits = read_limits('*')
end

-- A job that must run alone waits for a process of its own, and a backlog would always be quicker.
-- So other claims leave it a start and a slot, and look again after this long.
GIVE_WAY = 250

function a_suspect_is_due()
  return first_time(limiters_key(true)) <= now or (redis.call('ZSCORE', LANES, ALONE)
    and (redis.call('LLEN', ready_key(ALONE)) > 0 or first_time(scheduled_key(ALONE)) <= now))
end

-- Says for how long such a process is on its way. No start is left for one that is busy.
function expect_alone_process(millis)
  redis.call('HSET', META, 'alone_until', string.format('%d', now + millis))
end

local function expects_alone_process()
  return (tonumber(redis.call('HGET', META, 'alone_until')) or 0) > now
end

-- When the window holds fewer than `count` starts.
local function falls_below(limits, count)
  if count == 0 then return math.huge end
  local time, rank = now, string.format('%d', -count)
  for name in each_name(limits.names) do
    local start = redis.call('ZRANGE', starts_key(name), rank, rank, 'WITHSCORES')[2]
    if start then time = math.max(time, start + limits.window) end
  end
  return time
end

-- When the rate next allows a start.
function next_start(limits, has_suspect)
  if not limits or limits.starts == 0 then return now end
  local time = falls_below(limits, limits.starts)
  if time > now or not has_suspect or not expects_alone_process() then return time end
  return math.min(falls_below(limits, limits.starts - 1), now + GIVE_WAY)
end

function next_queue_start(alone)
  return next_start(queue_limits, not alone and a_suspect_is_due())
end

-- How many jobs the queue's rate lets start now.
function queue_allowance(alone)
  local since = string.format('(%d', now - queue_limits.window)
  local left = queue_limits.starts - redis.call('ZCOUNT', starts_key('*'), since, '+inf')
  return not alone and a_suspect_is_due() and expects_alone_process() and left - 1 or left
end

-- Calls `act` with each window that counts the job's claim, its length, and the claim's name there.
local function in_each_window(job, act)
  local start = job.token .. string.match(job.claim, '/%d*$')
  for _, limits in ipairs({ limits_of(job.task), queue_limits }) do
    if limits and limits.starts > 0 then
      for name in each_name(limits.names) do act(starts_key(name), limits.window, start) end
    end
  end
end

function count_start(job)
  in_each_window(job, function(starts, window, start)
    local old = redis.call('ZCOUNT', starts, '-inf', now - window)
    if old > 0 then redis.call('ZREMRANGEBYRANK', starts, 0, math.min(old, 10) - 1) end
    redis.call('ZADD', starts, now, start)
    redis.call('PEXPIRE', starts, string.format('%d', window + 5000))
    job.extras.paced = 1
  end)
end

-- A busy process may have begun the attempt well after its claim. It cannot have been later than
-- its duration ago, and counting from then keeps the next window's starts far enough away.
function correct_start(job, timing)
  local duration = tonumber(string.match(timing, '%S+$'))
  if not duration then return end
  in_each_window(job, function(starts, _, start)
    redis.call('ZADD', starts, 'XX', 'GT', math.ceil(now_micros / 1000 - duration * 1000), start)
  end)
end

-- Only a process's own exchange brings the limits along, and only its word on this is certain.
function refund_start(job)
  in_each_window(job, function(starts, _, start) redis.call('ZREM', starts, start) end)
end
