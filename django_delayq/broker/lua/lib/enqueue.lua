-- Adds jobs of one task, all with the same options. enqueue.lua describes the arguments.

-- A worker relays the outbox before it starts a timer. So a job that is due at once goes among the
-- timers if a later script may still bring its cancel.
local as_timers
function enqueue_as_timers(is_on) as_timers = is_on or nil end

function read_batch(options)
  local when, priority, keep, conflict, names, key, ceiling, extras =
    string.match(options, '^(%S+) (%S+) (%d+) (%S+) ([^\n]+)\n([^\n]*)\n(%S*) (.*)$')
  return {
    due = due_time(when), priority = tonumber(priority), keep = tonumber(keep),
    conflict = conflict, names = words(names), key = key ~= '' and key or nil,
    ceiling = ceiling ~= '' and due_time(ceiling) or nil, extras = extras,
  }
end

function new_job(batch, argument)
  local extras, verbatim = parse_extras(batch.extras)
  act_for(extras.by)
  extras.key, extras.waits, extras.by = batch.key, extras.after and now, nil
  if batch.audit == nil then batch.audit = audit_extra(extras.audit, batch.count) or false end
  extras.audit = batch.audit or nil
  return {
    token = string.sub(argument, 1, 20), version = 0, priority = batch.priority, attempts = 0,
    keep = batch.keep, claim = '-', task = batch.names[1], extras = extras, verbatim = verbatim,
    outcome = '', payload = string.sub(argument, 21), is_timer = as_timers,
  }
end

-- The latest due time passes from job to job, until one of them makes an attempt.
local function ceiling_after(rival, own)
  return math.min(own, rival and rival.attempts == 0 and rival.extras.ceiling or own)
end

local function add_keyed(batch, job)
  local conflict, rivals = batch.conflict, holders_by_names(batch.names, batch.key)
  local winner = conflict ~= 'replace' and conflict ~= 'keep' and conflict
  if conflict == 'keep' and unstarted_among(rivals) then winner = id_of(unstarted_among(rivals)) end
  if winner then
    job.extras.winner = winner
    move(job, 'cancelled', 'enqueued', { due = batch.due })
    return winner
  end
  job.extras.ceiling = batch.ceiling and ceiling_after(unstarted_among(rivals), batch.ceiling)
  for _, rival in ipairs(rivals) do
    if UNSTARTED[rival.state] then cancel(rival, id_of(job)) end
  end
  take_key(job, batch.names)
  move_to_due(job, 'enqueued', math.min(batch.due, job.extras.ceiling or math.huge))
  return ''
end

-- The options are ARGV[first], and the jobs follow them up to ARGV[last].
function enqueue(first, last)
  local batch = read_batch(ARGV[first])
  batch.count = last - first
  if batch.key then return add_keyed(batch, new_job(batch, ARGV[last])) end
  as_batch(function()
    for i = first + 1, last do move_to_due(new_job(batch, ARGV[i]), 'enqueued', batch.due) end
  end)
  return ''
end
