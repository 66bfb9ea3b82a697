-- What most scripts need: the names of the queue's keys, epochs and terms, the work budget,
-- wake-ups and small helpers.
-- Uses: meta

JOBS = BASE .. 'jobs'
LANES = BASE .. 'lanes'
RUNNING = BASE .. 'running'
LEASES = BASE .. 'leases'
DEAD = BASE .. 'dead'
HOLDERS = BASE .. 'keys'
EVENTS = BASE .. 'events'
DROPPED = BASE .. 'dropped'
WAITING = BASE .. 'waiting'
EXPIRIES = BASE .. 'expiries'
THROTTLED = BASE .. 'throttled'
LOCKED = BASE .. 'locked' -- see lib/locks.lua
ASLEEP = BASE .. 'asleep' -- the workflows' runs that wait, which are also among the timers
CHORES = BASE .. 'chores'
DELIVERIES = BASE .. 'deliveries'

-- A dummy member whose absence reveals an eviction. See lib/seals.lua.
SEAL = '#seal'

-- Unstarted jobs wait in lanes: one per priority in use, and one that isolates poison jobs.
ISOLATED = 'alone'
function scheduled_key(lane) return BASE .. 'scheduled:' .. lane end
function ready_key(lane) return BASE .. 'ready:' .. lane end
function tombstones_key(lane) return BASE .. 'tombstones:' .. lane end
function finished_key(token) return BASE .. 'finished:' .. token end
function cancels_key(owner) return BASE .. 'cancels:' .. owner end

-- A limited task has lanes of its own, named "<lane>:<task>". lib/lines.lua describes them.
function limiters_key(isolated) return BASE .. (isolated and 'limiters:alone' or 'limiters') end
function is_throttled(lane) return redis.call('SISMEMBER', THROTTLED, lane) == 1 end

-- Registers the caller's installation, and starts an epoch if the queue has none. An epoch names
-- one life of the queue's data: it changes only when all that data is lost.
function open_epoch()
  if #caller_token > 1 and not (installation and token_of_route == caller_token) then
    installation, token_of_route = caller_token, caller_token
    redis.call('HSET', META, 'installation', caller_token, route, caller_token)
  end
  if epoch then return end
  local born = string.format('%d', now_micros)
  epoch = string.sub(redis.sha1hex(born .. client), 1, 16)
  redis.call('HSET', META, 'format', FORMAT, 'epoch', epoch, 'upset', born)
end

-- A new term begins at each sign of lost writes, and makes workers check the queue before claiming.
function begin_term()
  term = string.format('%d', now_micros)
  redis.call('HSET', META, 'term', term)
end

-- Records that Redis may have lost slots and starts. lib/limit_recovery.lua acts on that.
function record_loss()
  lost_at = string.format('%d', now)
  redis.call('HSET', META, 'lost_at', lost_at)
end

-- Turns a <when> into a due time. "+<milliseconds>" is a delay, rounded up. "@<millisecond>" is
-- that time, or now if it is past. "=<millisecond>" was fixed earlier, and stays even if past.
function due_time(when)
  local form, amount = string.sub(when, 1, 1), tonumber(string.sub(when, 2))
  if form == '=' then return amount end
  if form == '@' then return math.max(now, amount) end
  return amount > 0 and math.ceil(now_micros / 1000 + amount) or now
end

-- A script blocks Redis, so loops stop after this many entries, or sooner if the entries are large.
BUDGET = 400
budget = BUDGET
function spend(bytes) budget = budget - 1 - bytes / 1024 end

-- Publishes a wake-up, once per call, and returns how many heard it. A Redis user who may not
-- publish only has slower workers.
woken = {}
function wake(channel)
  woken[channel] = woken[channel] or tonumber(redis.pcall('PUBLISH', BASE .. channel, '')) or 0
  return woken[channel]
end

-- Begins or extends the caller's lease.
function take_lease(millis)
  local ends = string.format('%d', now + millis)
  if redis.call('ZADD', LEASES, ends, client) == 1 then wake('lease') end
end

-- Set by a script whose caller may do the new work itself, so that others need no wake-up yet.
defer_wakeups = false

function words(text)
  local list = {}
  for word in string.gmatch(text, '%S+') do list[#list + 1] = word end
  return list
end

function each_name(names) return string.gmatch(names, '[^,]+') end

function first_score(key)
  return tonumber(redis.call('ZRANGE', key, '0', '0', 'WITHSCORES')[2])
end

-- The earliest time in a zset of times, or infinity if it is empty.
function first_time(key) return first_score(key) or math.huge end

-- Members of RUNNING are "<owner> <token>", and "!" is the character after the space.
function owned_by(owner, limit)
  local members = redis.call(
    'ZRANGE', RUNNING, '[' .. owner .. ' ', '(' .. owner .. '!', 'BYLEX', 'LIMIT', 0, limit)
  for i, member in ipairs(members) do members[i] = string.sub(member, #owner + 2) end
  return members
end

-- How long the processes that are told to stand by may go without a wake-up. They look for jobs a
-- little later (worker/process/queue_poller.py), in case the one that was woken has frozen.
local STANDBY_MILLIS = 200

-- Wakes processes for a job that has just become ready. During a standby, wakes only the idle
-- process that claimed last. That process wakes the others if it cannot take every ready job.
function wake_one()
  if woken.work or woken.one then return end
  woken.one = true
  local left = (tonumber(standby_until) or 0) - now
  local are_standing_by = left > 0 and left <= STANDBY_MILLIS
  if are_standing_by then
    for _, owner in ipairs(redis.call('ZRANGE', LEASES, '0', '15', 'REV')) do
      if not owned_by(owner, 1)[1] and wake('work:' .. owner) > 0 then return end
    end
  end
  -- All must stand by, and a process of the first release does not.
  if wake('work') > 1 and not are_standing_by and wake('standby') >= woken.work then
    redis.call('HSET', META, 'standby', string.format('%d', now + STANDBY_MILLIS))
  end
end
