-- The audit stream. An event is "<kind> <at> <worker> <started> <duration> <token> <record>":
-- a whole snapshot, so that a record is right again after any later event.
--
-- An entry's one field says what it holds:
--   e  an event
--   k  an event of a delivery, whose outbox row is deleted on its word
--   d  the end of a delivery
--
-- A job that has a record gets an event for every change, since a restore trusts the record. So a
-- lower AUDIT and a stream at its cap only keep further jobs from getting one.
--
-- A job's audit level is 2 for "all", 1 for "failures" or 0 for "off". Its extra `audit` has it,
-- unless it is the queue's usual one. That is the caller's, and 2 once META says `audited`.

local FAILURE_KINDS = { failed = true, lost = true, expired = true }
local WARN_SECONDS = 7 * 24 * 3600
event_field = 'e'
-- The user of the admin who asked for the change, as "@<name>". It stands in the worker's place.
actor = nil
local backlog
local own_level = audit_level == 'all' and 2 or audit_level == 'failures' and 1 or 0

function usual_level() return audited and 2 or own_level end

function set_actor(user) actor = user ~= '' and user or nil end

-- Whether the stream is at its cap. If so, this many events are counted as dropped.
local function drops(count)
  backlog = backlog or redis.call('XLEN', EVENTS)
  if backlog < tonumber(audit_backlog) then return false end
  redis.call('INCRBY', DROPPED, count)
  redis.call('EXPIRE', DROPPED, WARN_SECONDS)
  return true
end

-- The extra `audit` for new jobs, or nil. `asked` is their task's own level, if it has one.
-- With a `count`, that many go without a record if the stream is at its cap.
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
function append_event(kind, worker, timing, token, record)
  if own_level == 2 and not audited then audited = redis.call('HSETNX', META, 'audited', 1) end
  at = at or string.format(' %d ', now)
  append(event_field, kind .. at .. worker .. ' ' .. timing .. ' ' .. token .. ' ' .. record)
end

-- Whether the event is one for AUDIT="failures". A cancel is if it comes with a reason, and so is
-- whatever a user does.
local function is_failure_event(job, kind, attempt)
  return FAILURE_KINDS[kind] or job.state == 'dead' or (kind == 'cancelled' and attempt) or actor
end

-- Before the job is stored. At the level "failures", it gets its record now.
function mark_if_troubled(job, kind, attempt)
  if not is_failure_event(job, kind, attempt) then return end
  local extras = job.extras
  if (extras.audit or usual_level()) == 1 then
    extras.audit = not extras.troubled and event_field == 'e' and drops(1) and 0 or 2
  end
  extras.troubled = 1
end

-- `attempt` is nil, or what the worker said of the attempt that this event ends.
function record_event(job, kind, worker, attempt, with_payload)
  local level = job.extras.audit or usual_level()
  if level == 0 or (level == 1 and not job.extras.troubled) then return end
  -- Outcomes and payloads can be large, so they go only where they may be news.
  local outcome = attempt and attempt.outcome or ''
  with_payload = with_payload or kind == 'enqueued' or is_failure_event(job, kind, attempt)
  append_event(kind, worker or actor or '-', attempt and attempt.timing or '- -', job.token,
    dump(job, outcome, with_payload and job.payload or '', shown_state(job)))
end
