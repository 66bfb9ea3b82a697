#!lua flags=allow-oom
-- A worker process's one round trip: settles the jobs that it has finished, and claims more.
-- The client in ARGV[1] is the process, which becomes the owner of the claims.
--
-- ARGV[2]    these fields, with spaces between, and then the limits (see lib/rates.lua):
--              want        how many jobs to claim
--              idle        how many of them can begin at once
--              lease       in milliseconds
--              isolated    1 to claim poison jobs only, else 0
--              answered    the millisecond of the last reply, or "-" not to check for a failover
--              generation  "<epoch>/<term>" as the process last saw it (see lib/queue.lua), or "-"
--              barrier     1 if the child has a claim barrier: claim nothing in a new generation
--              relayed     the millisecond of its last outbox relay (see lib/claim.lua), or "-"
--              recent      1 if that relay has only just finished, else 0
-- ARGV[3]    "-"; or after a lost connection, "<token><claim's number> ..." for each claim that
--            the process holds. Its other claims never reached it, and are handed back.
-- ARGV[4..]  the settlements (see lib/settle.lua)
-- Returns    { now in microseconds, the generation, microseconds until there is more to do or -1,
--              the flags, two letters of each settled job's state, the tokens of malformed jobs,
--              "<token> <task>\n..." of the jobs that expired, how many jobs were ready before the
--              claim (or 0 if it took none), a claimed job, ... }
-- Flags      p: the queue is paused. i: the next job needs an idle thread. c: a chore is due.
--            s: a limit lets a due job start soon. o: the next job needs an outbox relay first.
-- Events     those of the settlements; expired; started
-- Uses: meta

local LONGEST_WAIT = 365 * 24 * 3600 * 1000000
-- Check for a failover after this many milliseconds of silence, since a proxy can hide one.
local SILENCE = 500

local want, idle, lease, isolated, answered, last_seen, has_barrier, relayed, is_recent, limits =
  string.match(ARGV[2], '^(%d+) (%d+) (%d+) ([01]) (%S+) (%S+) ([01]) (%S+) ([01])(.*)$')
want, relayed = tonumber(want), tonumber(relayed) or math.huge
local was_silent = math.abs(now - (tonumber(answered) or now)) >= SILENCE

local function wait_until(due)
  if due == math.huge then return -1 end
  return math.max(0, math.min(due * 1000 - now_micros, LONGEST_WAIT))
end

-- Setting up the general code would take Redis longer than most exchanges do.
-- Uses: plain_exchange
if epoch and last_seen == epoch .. '/' .. (term or '')
  and not was_silent and ARGV[3] == '-' and isolated == '0' then
  local states, claimed, ready, due, is_timer = exchange_plain(4, want, lease, relayed, limits)
  if states then
    local flags = is_timer and due > relayed and 'o' or ''
    return { now_micros, last_seen, wait_until(due), flags, states, '', '', ready, unpack(claimed) }
  end
end

-- Uses: queue once states settle claim
defer_wakeups = true
set_limits(limits, lease)
open_epoch()
set_relayed(relayed, is_recent == '1')
if was_silent then detect_failover() end
-- A worker without a database may be the only one to know that there was an earlier epoch.
if not lost_at and (string.match(last_seen, '^(.*)/') or epoch) ~= epoch then record_loss() end
check_group_limits()
local function generation() return epoch .. '/' .. (term or '') end

-- Claims up to `count` jobs. Returns them, the wait, the flags and how many were ready.
local function serve(count)
  if has_barrier == '1' and last_seen ~= generation() then return {}, 0, '', 0 end
  local claimed, due, flags, ready = claim(client, count, tonumber(idle), isolated == '1')
  if #claimed > 0 then take_lease(lease) end
  if has_group_limits then due = math.min(due, sweep_group_limits()) end
  local chore = first_time(CHORES)
  if chore <= now then flags = flags .. 'c' else due = math.min(due, chore) end
  return claimed, wait_until(due), flags, ready
end

-- An idle process only polls, which needs no receipt. That matters where each command is billed.
if #ARGV == 3 and ARGV[3] == '-' and isolated == '0' then
  local _, wait, flags = serve(0)
  if wait ~= 0 then return { now_micros, generation(), wait, flags, '', '', '', 0 } end
end

local states, repeated = once(function() return settle_all(4) end)
-- A resent request claims nothing, since its client may no longer be waiting for the reply.
if repeated then return { now_micros, generation(), 0, '', states, '', '', 0 } end

-- Hand back the claims whose reply never reached the process.
if ARGV[3] ~= '-' then
  local held = {}
  for _, claim_id in ipairs(words(ARGV[3])) do held[claim_id] = true end
  for _, token in ipairs(owned_by(client, -1)) do
    local job = load_owned(client, token)
    if job and not held[token .. string.match(job.claim, '%d*$')] then
      release(job, 'returned', 'same')
    end
  end
end

local claimed, wait, flags, ready = serve(want)
wake_for_opened_lanes()

return {
  now_micros, generation(), wait, flags, states, table.concat(malformed_tokens, ' '),
  table.concat(expired_jobs, '\n'), ready, unpack(claimed),
}
