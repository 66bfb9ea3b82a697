-- Appends events to the audit stream, which the audit writer copies into the database. An event is
-- "<kind> <at> <worker> <started> <duration> <token> <job text>". Each has a snapshot of the
-- whole job, so any later event corrects an audit record that missed one.
--
-- The name of a stream entry's only field says what it holds:
--   e  an event
--   k  an event caused by an outbox row, which is deleted once the event is stored
--   d  the end of one outbox row's delivery
--
-- A job with an audit record gets an event for every change, since a restore trusts that record.
-- Lowering AUDIT, or filling the stream to its cap, therefore only affects jobs that have none yet.
--
-- A job's audit level is 2 for "all", 1 for "failures" or 0 for "off". The extra `audit` stores it
-- unless it is the queue's usual level: the caller's setting, or 2 once META has `audited`.

local FAILURE_KINDS = { failed = true, lost = true, expired = true }
local WARN_SECONDS = 7 * 24 * 3600
event_field = 'e'
-- The admin user who asked for the change, as "@<name>". Events show it in place of the worker.
actor = nil
local backlog
local own_level = audit_level == 'all' and 2 or audit_level == 'failures' and 1 or 0

function usual_level() return audited and 2 or own_level end

function set_actor(user) actor = user ~= '' and user or nil end

-- Returns whether the stream is at its cap, and if so counts `count` events as dropped.
local function drops(count)
  backlog = backlog or redis.call('XLEN', EVENTS)
  if backlog < tonumber(audit_backlog) then return false end
  redis.call('INCRBY', DROPPED, count)
  redis.call('EXPIRE', DROPPED, WARN_SECONDS)
  return true
end

-- Returns the extra `audit` for new jobs, or nil. `asked` is their task's own level, if any. If the
-- stream is at its cap, `count` jobs drop from "all" to "failures".
function audit_extra(asked, count)
  local level = asked or own_level
  if level == 2 and count and event_field == 'e' and drops(count) then return 1 end
  return (asked or level ~= usual_level()) and level or nil
end

function append(field, text)
  backlog = backlog or redis.call('XLEN', EVENTS)
  if backlog == 0 then wake('audit') end
  redis.call('XADD', EVENTS, '*', field, text)
  backlog = backlog + 1
end

local at
function append_event(kind, worker, timing, token, text)
  if own_level == 2 and not audited then audited = redis.call('HSETNX', META, 'audited', 1) end
  at = at or string.format(' %d ', now)
  append(event_field, kind .. at .. worker .. ' ' .. timing .. ' ' .. token .. ' ' .. text)
end

-- Whether AUDIT="failures" records the event, as it does admin actions and cancels with a reason.
local function is_failure_event(job, kind, attempt)
  return FAILURE_KINDS[kind] or job.state == 'dead' or (kind == 'cancelled' and attempt) or actor
end

-- Marks a job as `troubled` at a failure event, so that the level "failures" records it from now
-- on. Call this before storing the job.
function mark_if_troubled(job, kind, attempt)
  if not is_failure_event(job, kind, attempt) then return end
  local extras = job.extras
  if (extras.audit or usual_level()) == 1 then
    extras.audit = not extras.troubled and event_field == 'e' and drops(1) and 0 or 2
  end
  extras.troubled = 1
end

-- Appends an event if the job's audit level asks for it. `attempt` is the one that it ends, if any.
function record_event(job, kind, worker, attempt, with_payload)
  local level = job.extras.audit or usual_level()
  if level == 0 or (level == 1 and not job.extras.troubled) then return end
  -- Outcomes and payloads can be large, so include them only where the database may lack them.
  local outcome = attempt and attempt.outcome or ''
  with_payload = with_payload or kind == 'enqueued' or is_failure_event(job, kind, attempt)
  append_event(kind, worker or actor or '-', attempt and attempt.timing or '- -', job.token,
    dump(job, outcome, with_payload and job.payload or '', shown_state(job)))
end
