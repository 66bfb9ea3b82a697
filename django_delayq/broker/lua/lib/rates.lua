-- The limits that a worker's code declares, and the sliding windows that count starts.
--
-- Limits are not stored, so a deploy changes them for the jobs that already wait. They come as
-- "\n<task> <rate> <each group's rate> <concurrency> <1 if ordered> <name>,<name>,..." for each
-- name of each limited task, with 0 for what it lacks. A rate is "<starts> <period in
-- milliseconds>". The queue's own rate stands under the name "*".
-- A task counts under all its names, so that old and new code see each other's jobs.
--
--   starts:<name>  the latest claims by their time
--
-- Those keys have no time to live, which would let Redis evict them. META's `windows` has
-- "<name> <millisecond> ..." for each, with the time until which it is needed. There can be any
-- number of groups, so lib/groups.lua lists their windows instead.
-- Uses: groups lines job

queue_limits = false
lease_millis = 0
local limits_text = ''
local known_limits = {}

-- A job that is claimed for no idle thread may begin this many milliseconds later, so its start is
-- counted at that time. Its worker hands it back rather than begin it any later (core/fields.py).
local PREFETCH_MILLIS = 100
-- That would keep a backlog from reaching its rate. So prefetched jobs leave this many starts to
-- idle threads, which is about what a process begins in a second without prefetching.
RESERVED_STARTS = 5000

local function starts_key(name) return BASE .. 'starts:' .. name end

-- A task begins a moment after its claim, and not always the same moment.
local function window_of(period) return period + math.min(math.ceil(period / 50), 1000) end

local function read_limits(task)
  local _, at = string.find(limits_text, '\n' .. task .. ' ', 1, true)
  if not at then return false end
  local starts, period, group_starts, group_period, concurrency, ordered, names =
    string.match(limits_text, '^ (%d+) (%d+) (%d+) (%d+) (%d+) ([01]) (%S+)', at)
  return {
    names = names, starts = tonumber(starts), concurrency = tonumber(concurrency),
    window = window_of(period), is_ordered = ordered == '1',
    group_rate = group_starts ~= '0'
      and { starts = tonumber(group_starts), window = window_of(group_period) },
  }
end

-- False for a task without limits.
function limits_of(task)
  if known_limits[task] == nil then known_limits[task] = read_limits(task) end
  return known_limits[task]
end

-- Returns one group's rate, in the form of a task's limits. False if the task sets none.
function limits_of_group(limits, group)
  local rate = limits and limits.group_rate or false
  return rate
    and { names = group_names(limits.names, group), starts = rate.starts, window = rate.window }
end

function set_limits(text, lease)
  limits_text, lease_millis = text, tonumber(lease)
  queue_limits = read_limits('*')
end

local windows
local function read_windows()
  if windows then return windows end
  windows = {}
  for name, time in string.gmatch(redis.call('HGET', META, 'windows') or '', '(%S+) (%d+)') do
    windows[name] = tonumber(time)
  end
  return windows
end

local function is_of_group(name) return string.find(name, ':', 1, true) end

local function needed_until(name)
  return is_of_group(name) and group_limit_ends('starts:' .. name) or read_windows()[name] or 0
end

-- Stores until when a window is needed. Without a `time`, removes the window from the list.
local function save_window(name, time)
  if is_of_group(name) then
    if not time then return remove_group_limits('starts:' .. name) end
    redis.call('PERSIST', starts_key(name))
    return extend_group_limit('starts:' .. name, time)
  end
  local entries = {}
  read_windows()[name] = time
  for each, ends in pairs(windows) do entries[#entries + 1] = string.format('%s %d', each, ends) end
  redis.call('HSET', META, 'windows', table.concat(entries, ' '))
end

function delete_old_windows()
  for name, time in pairs(read_windows()) do
    if time < now then
      -- An earlier release does not list its windows in META, and sets a time to live instead.
      if redis.call('PTTL', starts_key(name)) == -1 then redis.call('UNLINK', starts_key(name)) end
      save_window(name, nil)
    end
  end
end

-- The batch's starts that are yet to be written, by window. Each is a ZADD, which also has the
-- window's `length`, the `latest` time, and `only_moves` if it corrects starts and adds none.
local unwritten

local function write_starts()
  local commands = unwritten
  if not commands then return end
  unwritten = nil
  for name, command in pairs(commands) do
    local key = command[2]
    if not command.only_moves then
      -- Removing more than are added shrinks the window after a burst.
      local old = math.min(redis.call('ZCOUNT', key, '-inf', now - command.length), 2 * #command)
      if old > 0 then redis.call('ZREMRANGEBYRANK', key, '0', old - 1) end
    end
    if redis.call(unpack(command)) > 0 or not command.only_moves then
      -- A group's window loses its time to live only along with the list that it is in.
      if not is_of_group(name) then redis.call('PERSIST', key) end
      local ends = command.latest + command.length
      -- The extra second saves most starts this write.
      if needed_until(name) < ends then save_window(name, ends + 1000) end
    end
  end
end

-- Treats a window that vanished early as a loss of data. The new term makes workers refill it.
function check_windows(limits)
  if limits.is_checked then return end
  limits.is_checked = true
  for name in each_name(limits.names) do
    if needed_until(name) > now and redis.call('EXISTS', starts_key(name)) == 0 then
      save_window(name, nil)
      record_loss()
      begin_term()
      wake('work')
    end
  end
end

-- A poison job waits for an isolated process, and a backlog would always beat it to the limit. So
-- other claims leave it a start and a slot, and check again after this many milliseconds.
GIVE_WAY = 250

function is_poison_due()
  return first_time(limiters_key(true)) <= now or (redis.call('ZSCORE', LANES, ISOLATED)
    and (redis.call('LLEN', ready_key(ISOLATED)) > 0 or first_time(scheduled_key(ISOLATED)) <= now))
end

-- Records for how long an isolated process is expected. No start is reserved for a busy one.
function expect_isolated_process(millis)
  redis.call('HSET', META, 'alone_until', string.format('%d', now + millis))
end

local function expects_isolated_process()
  return (tonumber(redis.call('HGET', META, 'alone_until')) or 0) > now
end

-- Returns the time at which the window will hold fewer than `count` starts.
local function falls_below(limits, count)
  if count == 0 then return math.huge end
  local time, rank = now, string.format('%d', -count)
  write_starts()
  for name in each_name(limits.names) do
    local start = redis.call('ZRANGE', starts_key(name), rank, rank, 'WITHSCORES')[2]
    if start then time = math.max(time, start + limits.window) end
  end
  return time
end

-- Returns the time at which the rate next allows a start.
function next_start(limits, has_poison)
  if not limits or limits.starts == 0 then return now end
  local time = falls_below(limits, limits.starts)
  if time > now or not has_poison or not expects_isolated_process() then return time end
  return math.min(falls_below(limits, limits.starts - 1), now + GIVE_WAY)
end

function next_queue_start(isolated)
  return next_start(queue_limits, not isolated and is_poison_due())
end

-- How many more jobs the rate lets start now.
function starts_left(limits)
  local since, most = string.format('(%d', now - limits.window), 0
  write_starts()
  for name in each_name(limits.names) do
    most = math.max(most, redis.call('ZCOUNT', starts_key(name), since, '+inf'))
  end
  return limits.starts - most
end

function queue_allowance(isolated)
  local left = starts_left(queue_limits)
  return not isolated and is_poison_due() and expects_isolated_process() and left - 1 or left
end

-- Returns the windows that count the starts of the job, each as { name, length }.
local function windows_of(job)
  local own = limits_of(job.task)
  if own and own.windows then return own.windows end
  local found = {}
  for _, limits in ipairs({ own, limits_of_group(own, job.extras.group), queue_limits }) do
    if limits and limits.starts > 0 then
      check_windows(limits)
      for name in each_name(limits.names) do found[#found + 1] = { name, limits.window } end
    end
  end
  if own and not own.group_rate then own.windows = found end
  return found
end

-- The member that stands for the job's claim in a window.
local function start_of(job) return job.token .. string.sub(job.claim, #owner_of(job) + 1) end

-- Adds a start to a window, or moves it to a later time.
local function put_start(name, length, start, time, only_moves)
  local command = unwritten and unwritten[name]
  if command and (command.only_moves ~= only_moves or #command > 1000) then
    write_starts()
    command = nil
  end
  local is_buffered = unwritten or at_end_of_batch(write_starts)
  if not command then
    command = { 'ZADD', starts_key(name), 'GT', 'CH', only_moves and 'XX' }
    command.length, command.latest, command.only_moves = length, time, only_moves
    unwritten = unwritten or {}
    unwritten[name] = command
  end
  local count = #command
  command[count + 1], command[count + 2] = time, start
  if time > command.latest then command.latest = time end
  if not is_buffered then write_starts() end
end

-- Counts the start of a job that is being claimed. The extra `paced` is 2 if it is prefetched.
function count_start(job, is_prefetched)
  local start, time = start_of(job), is_prefetched and now + PREFETCH_MILLIS or now
  for _, window in ipairs(windows_of(job)) do
    -- After losing writes, Redis can reuse a claim's number. Keep the earlier start too.
    local earlier = lost_at and redis.call('ZSCORE', starts_key(window[1]), start)
    if earlier then put_start(window[1], window[2], start .. '@' .. earlier, tonumber(earlier)) end
    put_start(window[1], window[2], start, time)
    job.extras.paced = is_prefetched and 2 or 1
  end
end

function recount_start(job, time)
  for _, window in ipairs(windows_of(job)) do
    if time + window[2] > now then put_start(window[1], window[2], start_of(job), time) end
  end
end

-- Corrects a start's time once the attempt has ended, since a busy process may begin well after its
-- claim. Now minus the duration is the latest that it can have begun, which is the safe estimate.
-- A prefetched job cannot have begun later than it was counted.
function correct_start(job, timing)
  local duration = job.extras.paced ~= 2 and tonumber(string.match(timing, ' (.*)'))
  if not duration then return end
  local start, time = start_of(job), math.ceil(now_micros / 1000 - duration * 1000)
  for _, window in ipairs(windows_of(job)) do put_start(window[1], window[2], start, time, true) end
end

-- Lanes and workers may be sleeping until a start that is now allowed sooner.
local has_woken = false
local function wake_deferred_lanes()
  if has_woken then return end
  has_woken = true
  for _, limiters in ipairs({ limiters_key(false), limiters_key(true) }) do
    local deferred = redis.call('ZRANGE', limiters, now + 1, '(+inf', 'BYSCORE', 'LIMIT', 0, BUDGET)
    for _, lane in ipairs(deferred) do redis.call('ZADD', limiters, now, lane) end
  end
  wake('work')
end

function refund_start(job)
  -- Only the claiming process knows for certain that the attempt never began.
  if owner_of(job) ~= client then return end
  write_starts()
  for _, window in ipairs(windows_of(job)) do
    local name = window[1]
    if redis.call('ZREM', starts_key(name), start_of(job)) == 1 then
      if redis.call('EXISTS', starts_key(name)) == 0 then save_window(name, nil) end
      if is_of_group(name) then offer_turns(limits_of(job.task).names, group_of(job), now) end
      wake_deferred_lanes()
    end
  end
end
