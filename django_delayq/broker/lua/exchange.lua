#!lua flags=allow-oom
-- A worker process's whole round trip: settle what it has finished, and claim more.
-- The sender is the owner of the claims.
--
-- ARGV[2]    "<jobs wanted> <how many can begin at once> <lease in milliseconds> <1 for jobs that
--            must run alone, else 0> <1 to look for a failover, else 0> <era> <latest>", and then
--            the limits, which lib/rates.lua describes. Unless <era> <latest> is "- 0", nothing is
--            claimed in another era or after the millisecond <latest>: Redis may then have missed
--            a cancel. The era is "<epoch>/<term>".
-- ARGV[3]    "-", or after a lost connection "<token><claim's number> ..." for the claims that the
--            process holds. Its other claims never reached it, and are handed back.
-- ARGV[4..]  a settlement each
-- Returns    { now in microseconds, the era, microseconds until there is more to do (-1: never,
--              -2: refused), the flags, the settled states, the tokens set aside as malformed,
--              "<token> <task>\n..." of the jobs that expired, a claimed job, ... }
--            The flags: p, the queue is paused; i, the next job is one that must begin at once;
--            s, a limit lets a due job start soon; c, a chore is due.
-- Events     those of the settlements; expired; started
--
-- Uses: queue once states settle claim

local LONGEST_WAIT = 3600 * 1000000

-- A proxy can keep a worker's connection open through a failover. Not every user may call INFO.
local function notice_failover()
  local info = redis.pcall('INFO', 'replication')
  local primary = type(info) == 'string' and string.match(info, 'master_replid:(%x+)')
  if primary and primary ~= redis.call('HGET', META, 'primary') then
    redis.call('HSET', META, 'primary', primary)
    begin_term()
  end
end

local want, idle, lease, alone, looks, known_era, latest, limits =
  string.match(ARGV[2], '^(%d+) (%d+) (%d+) ([01]) ([01]) (%S+) (%d+)(.*)$')
hints_wait = true
set_limits(limits)
open_epoch()
if looks == '1' then notice_failover() end
local era = epoch .. '/' .. (term or '')
local states, repeated = once(function() return settle_all(4) end)
-- Nobody may be listening for the reply to a repeat, so it claims nothing.
if repeated then return { now_micros, era, 0, '', states, '', '' } end

if ARGV[3] ~= '-' then
  local held = {}
  for _, claim_id in ipairs(words(ARGV[3])) do held[claim_id] = true end
  for _, token in ipairs(owned_by(sender, -1)) do
    local job = load_owned(sender, token)
    if job and not held[token .. string.match(job.claim, '%d*$')] then
      release(job, 'returned', 'same')
    end
  end
end

local claimed, wait, flags = {}, -2, ''
if known_era == '-' or (known_era == era and now <= tonumber(latest)) then
  local due
  claimed, due, flags = claim(sender, tonumber(want), tonumber(idle), alone == '1')
  if #claimed > 0 then redis.call('ZADD', LEASES, now + lease, sender) end
  local chore = first_time(CHORES)
  if chore <= now then flags = flags .. 'c' else due = math.min(due, chore) end
  wait = due == math.huge and -1 or math.max(0, math.min(due * 1000 - now_micros, LONGEST_WAIT))
end
hint_at_opened_lanes()

return {
  now_micros, era, wait, flags, states, table.concat(set_aside_tokens, ' '),
  table.concat(expired_jobs, '\n'), unpack(claimed),
}
