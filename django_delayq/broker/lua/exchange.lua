#!lua flags=allow-oom
-- A worker process's whole round trip: settle what it has finished, and claim more.
-- The sender is the owner of the claims.
--
-- ARGV[2]    "<jobs wanted> <lease in milliseconds> <1 for jobs that must run alone, else 0>"
-- ARGV[3]    "-", or after a lost connection "<token><claim's number> ..." for the claims that the
--            process holds. Its other claims never reached it, and are handed back.
-- ARGV[4..]  a settlement each
-- Returns    { now in microseconds, microseconds until a job is due or -1, the settled states,
--              the tokens set aside as malformed, a claimed job, ... }
-- Events     those of the settlements; started
--
-- Uses: queue once job keys events states settle claim

local LONGEST_WAIT = 3600 * 1000000

local want, lease, alone = string.match(ARGV[2], '^(%d+) (%d+) ([01])$')
local states, repeated = once(function() return settle_all(4) end)
-- Nobody may be listening for the reply to a repeat, so it claims nothing.
if repeated then return { now_micros, 0, states, '' } end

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

local claimed, due = claim(sender, tonumber(want), alone == '1')
if #claimed > 0 then redis.call('ZADD', LEASES, now + lease, sender) end

local wait = due == math.huge and -1 or math.max(0, math.min(due * 1000 - now_micros, LONGEST_WAIT))
return { now_micros, wait, states, table.concat(set_aside_tokens, ' '), unpack(claimed) }
