#!lua flags=allow-oom
-- A worker process's whole round trip: settle what it has finished, and claim more.
-- The sender is the owner of the claims.
--
-- ARGV[2]    "<jobs wanted> <how many can begin at once> <lease in milliseconds> <1 for jobs that
--            must run alone, else 0> <answered> <era> <1 to claim in no other era, else 0>
--            <relayed> <1 if that is news, else 0>", and then the limits, which lib/rates.lua
--            describes. <answered> is the millisecond of the last reply to a process that wants to
--            hear of a failover, or "-". The era is "<epoch>/<term>" as the process last saw it,
--            or "-". <relayed> is a millisecond or "-", which lib/claim.lua describes.
-- ARGV[3]    "-", or after a lost connection "<token><claim's number> ..." for the claims that the
--            process holds. Its other claims never reached it, and are handed back.
-- ARGV[4..]  a settlement each
-- Returns    { now in microseconds, the era, microseconds until there is more to do (-1: never),
--              the flags, the settled states, the tokens set aside as malformed,
--              "<token> <task>\n..." of the jobs that expired, a claimed job, ... }
--            The flags: p, the queue is paused; i, the next job is one that must begin at once;
--            s, a limit lets a due job start soon; c, a chore is due; o, the outbox must be read
--            before the next job can be claimed.
-- Events     those of the settlements; expired; started
--
-- Uses: queue once states settle claim

local LONGEST_WAIT = 365 * 24 * 3600 * 1000000
-- A proxy can keep a connection open through a failover, but not without a silence.
local SILENCE = 500

local want, idle, lease, isolated, answered, known_generation, is_guarded, relayed, is_recent, limits =
  string.match(ARGV[2], '^(%d+) (%d+) (%d+) ([01]) (%S+) (%S+) ([01]) (%S+) ([01])(.*)$')
defer_wakeups = true
set_limits(limits, lease)
open_epoch()
set_relayed(tonumber(relayed) or math.huge, is_recent == '1')
if math.abs(now - (tonumber(answered) or now)) >= SILENCE then detect_failover() end
-- A worker that has no database may be alone in knowing that there was an earlier epoch.
if not lost_at and (string.match(known_generation, '^(.*)/') or epoch) ~= epoch then record_loss() end
local function generation() return epoch .. '/' .. (term or '') end

-- Returns the jobs, the wait and the flags.
local function serve(count)
  if is_guarded == '1' and known_generation ~= generation() then return {}, 0, '' end
  local claimed, due, flags = claim(sender, count, tonumber(idle), isolated == '1')
  if #claimed > 0 and redis.call('ZADD', LEASES, now + lease, sender) == 1 then wake('lease') end
  local chore = first_time(CHORES)
  if chore <= now then flags = flags .. 'c' else due = math.min(due, chore) end
  if due == math.huge then return claimed, -1, flags end
  return claimed, math.max(0, math.min(due * 1000 - now_micros, LONGEST_WAIT)), flags
end

-- An idle process only looks, and needs no receipt for that. Some hosts charge for each command.
if #ARGV == 3 and ARGV[3] == '-' and isolated == '0' then
  local _, wait, flags = serve(0)
  if wait ~= 0 then return { now_micros, generation(), wait, flags, '', '', '' } end
end

local states, repeated = once(function() return settle_all(4) end)
-- Nobody may be listening for the reply to a repeat, so it claims nothing.
if repeated then return { now_micros, generation(), 0, '', states, '', '' } end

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

local claimed, wait, flags = serve(tonumber(want))
wake_for_opened_lanes()

return {
  now_micros, generation(), wait, flags, states, table.concat(set_aside_tokens, ' '),
  table.concat(expired_jobs, '\n'), unpack(claimed),
}
