-- The audit stream. An entry is "<kind> <at> <worker> <started> <duration> <token> <record>":
-- a whole snapshot, so that a record is right again after any later event.

local TROUBLE = { failed = true, lost = true }
local WARN_SECONDS = 7 * 24 * 3600
local backlog

-- `attempt` is nil, or what the worker said of the attempt that this event ends.
local function record_event(job, kind, worker, attempt)
  if audit_level == 'off' or (audit_level == 'failures' and not job.extras.troubled) then
    return
  end
  -- Outcomes and payloads can be large, so they go only where they may be news.
  local outcome = attempt and attempt.outcome or ''
  local with_payload = kind == 'enqueued' or TROUBLE[kind] or job.state == 'dead'
  local entry = string.format('%s %d ', kind, now) .. (worker or '-') .. ' '
    .. (attempt and attempt.timing or '- -') .. ' ' .. job.token .. ' '
    .. dump(job, outcome, with_payload and job.payload or '')

  backlog = backlog or redis.call('XLEN', EVENTS)
  if backlog == 0 then hint('audit') end
  redis.call('XADD', EVENTS, '*', 'e', entry)
  backlog = backlog + 1
  local cap = tonumber(audit_backlog)
  if backlog > cap then
    -- Two at a time at most, so that lowering the cap never means one long trim.
    local dropped = redis.call('XTRIM', EVENTS, 'MAXLEN', math.max(cap, backlog - 2))
    redis.call('INCRBY', DROPPED, dropped)
    redis.call('EXPIRE', DROPPED, WARN_SECONDS)
    backlog = backlog - dropped
  end
end
