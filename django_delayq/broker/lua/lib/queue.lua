-- What every script starts from: the queue's keys, the clock, the caller and a work budget.
--
-- KEYS[1]  <prefix>:{<queue>}:meta. The other keys share its hash tag and are derived from it.
-- ARGV[1]  "<audit level> <audit backlog> <sender> <number> <token> <route>". The token is that of
--          the caller's installation, "-" if it does not know that, or "*" where anyone may ask.

local FORMAT = '1'

META = KEYS[1]
BASE = string.sub(META, 1, -#'meta' - 1)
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
CHORES = BASE .. 'chores'
DELIVERIES = BASE .. 'deliveries'

-- In some keys, a member that is no job. lib/seals.lua describes it.
SEAL = '#seal'

-- Unstarted jobs wait in lanes: one per priority in use, and one for jobs that must run alone.
ISOLATED = 'alone'
function scheduled_key(lane) return BASE .. 'scheduled:' .. lane end
function ready_key(lane) return BASE .. 'ready:' .. lane end
function tombstones_key(lane) return BASE .. 'tombstones:' .. lane end
function finished_key(token) return BASE .. 'finished:' .. token end

-- A limited task has lanes of its own, named "<lane>:<task>". lib/lines.lua describes them.
function limiters_key(isolated) return BASE .. (isolated and 'limiters:alone' or 'limiters') end
function is_throttled(lane) return redis.call('SISMEMBER', THROTTLED, lane) == 1 end

audit_level, audit_backlog, sender, number, caller_token, route =
  string.match(ARGV[1], '([^ ]+) ([0-9]+) ([^ ]+) ([0-9]+) ([^ ]+) ([^ ]+)')

local names = { 'format', 'epoch', 'installation', route, 'audited' }
local function ask_for(name)
  names[#names + 1] = name
  return #names
end
-- Each of these is its field's index until META is read. A script that never uses one leaves it out.
stored = ask_for('stored')
term = ask_for('term')
primary = ask_for('primary')
paused = ask_for('paused')
watched = ask_for('watched')
doubted = ask_for('doubted')
lost_at = ask_for('lost_at')

local fields = redis.call('HMGET', META, unpack(names))
stored_format, epoch, installation, token_of_route, audited = unpack(fields)
stored = fields[stored] or '0-0'
term = fields[term]
primary = fields[primary]
paused = fields[paused]
watched = fields[watched]
doubted = fields[doubted]
lost_at = fields[lost_at]
if stored_format and stored_format ~= FORMAT then
  return redis.error_reply('FORMAT ' .. stored_format)
end

-- A caller without a token passes if one with it has had the same database settings.
local shown = caller_token == '-' and token_of_route or caller_token
if installation and shown ~= '*' and shown ~= installation then
  return redis.error_reply('FOREIGN installation')
end

local time = redis.call('TIME')
now_micros = time[1] * 1000000 + time[2]
now = math.floor(now_micros / 1000)

-- The epoch names one life of the queue's data: it changes only when that data is lost.
function open_epoch()
  if #caller_token > 1 and not (installation and token_of_route == caller_token) then
    installation, token_of_route = caller_token, caller_token
    redis.call('HSET', META, 'installation', caller_token, route, caller_token)
  end
  if epoch then return end
  local born = string.format('%d', now_micros)
  epoch = string.sub(redis.sha1hex(born .. sender), 1, 16)
  redis.call('HSET', META, 'format', FORMAT, 'epoch', epoch, 'upset', born)
end

-- Within an epoch, a new term begins at each sign that Redis may have gone back in time.
function begin_term()
  term = string.format('%d', now_micros)
  redis.call('HSET', META, 'term', term)
end

-- Redis may have forgotten slots and starts. lib/limit_recovery.lua says what follows.
function record_loss()
  lost_at = string.format('%d', now)
  redis.call('HSET', META, 'lost_at', lost_at)
end

-- A due time from "+<milliseconds>", rounded up; from "@<millisecond>", or now if that is past; or
-- from "=<millisecond>", which was fixed earlier and stays even if it is past by now.
function due_time(when)
  local form, amount = string.sub(when, 1, 1), tonumber(string.sub(when, 2))
  if form == '=' then return amount end
  if form == '@' then return math.max(now, amount) end
  return amount > 0 and math.ceil(now_micros / 1000 + amount) or now
end

-- Redis serves nobody else during a script, so loops stop after this many entries, and sooner
-- if the entries are large.
BUDGET = 400
budget = BUDGET
function spend(bytes) budget = budget - 1 - bytes / 1024 end

-- A hint only, so a user who may not publish loses speed and nothing else.
woken = {}
function wake(channel)
  if not woken[channel] then
    woken[channel] = true
    redis.pcall('PUBLISH', BASE .. channel, '')
  end
end

-- Set by a script that goes on to claim, and may well see to its own news.
defer_wakeups = false

function words(text)
  local list = {}
  for word in string.gmatch(text, '%S+') do list[#list + 1] = word end
  return list
end

function each_name(names) return string.gmatch(names, '[^,]+') end

function first_score(key)
  return tonumber(redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
end

-- For a zset of times, the earliest, which is infinity if there is none.
function first_time(key) return first_score(key) or math.huge end

-- Members of RUNNING are "<owner> <token>", and "!" is the character after the space.
function owned_by(owner, limit)
  local members = redis.call(
    'ZRANGE', RUNNING, '[' .. owner .. ' ', '(' .. owner .. '!', 'BYLEX', 'LIMIT', 0, limit)
  for i, member in ipairs(members) do members[i] = string.sub(member, #owner + 2) end
  return members
end
