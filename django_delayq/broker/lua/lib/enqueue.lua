-- Adds jobs of one task, all with the same options. enqueue.lua describes the arguments.

-- A worker relays the outbox before it starts a timer. So an immediate job is stored as a timer
-- when a later script of the same delivery may still cancel it.
local as_timers
function enqueue_as_timers(is_on) as_timers = is_on or nil end

function read_options(text)
  local when, priority, keep, conflict, names, key, ceiling, extras =
    string.match(text, '^(%S+) (%S+) (%d+) (%S+) ([^\n]+)\n([^\n]*)\n(%S*) (.*)$')
  return {
    due = due_time(when), priority = tonumber(priority), keep = tonumber(keep),
    conflict = conflict, names = words(names), key = key ~= '' and key or nil,
    ceiling = ceiling ~= '' and due_time(ceiling) or nil, extras = extras,
  }
end

-- Builds a job table from "<token><payload>". It has no state until transition() gives it one.
function new_job(options, argument)
  local extras, verbatim = parse_extras(options.extras)
  set_actor(extras.by)
  extras.key, extras.waits, extras.by = options.key, extras.after and now, nil
  if options.audit == nil then options.audit = audit_extra(extras.audit, options.count) or false end
  extras.audit = options.audit or nil
  return {
    token = string.sub(argument, 1, 20), version = 0, priority = options.priority,
    attempts = extras.failures or 0, -- A workflow's step may have failed on its run's thread.
    keep = options.keep, claim = '-', task = options.names[1], extras = extras, verbatim = verbatim,
    outcome = '', payload = string.sub(argument, 21), is_timer = as_timers,
  }
end

-- A job takes the ceiling (latest due time) of the one it replaces, unless that made an attempt.
local function ceiling_after(rival, own)
  return math.min(own, rival and rival.attempts == 0 and rival.extras.ceiling or own)
end

-- Enqueues a job with a key. If another job keeps the key, cancels the new one and returns that id.
-- The successor of a cancelled job is cancelled too, and the reply is its own id.
local function add_keyed(options, job)
  local conflict, holders = options.conflict, holders_by_names(options.names, options.key)
  local rivals = rivals_of(job, holders)
  local winner = conflict ~= 'replace' and conflict ~= 'keep' and conflict
  local kept = conflict == 'keep' and unstarted_among(rivals) or further_in_series(job, holders)
  if kept then winner = id_of(kept) end
  if winner or follows_cancelled(job, holders) then
    job.extras.winner = winner or nil
    transition(job, 'cancelled', 'enqueued', { due = options.due })
    return winner or id_of(job)
  end
  job.extras.ceiling = options.ceiling and ceiling_after(unstarted_among(rivals), options.ceiling)
  for _, rival in ipairs(rivals) do cancel(rival, id_of(job)) end
  take_key(job, options.names)
  schedule_at(job, 'enqueued', math.min(options.due, job.extras.ceiling or math.huge))
  return ''
end

-- The first tokens of the batches whose script failed midway, as when a host limits a key's size.
-- Redis does not roll such a script back, so the next delivery adds the rest of the batch.
PARTIAL = BASE .. 'partial'

function is_known(argument)
  local token = string.sub(argument, 1, 20)
  return load(token) or load_finished(token)
end

-- Whether enqueue() has already added these jobs.
function was_enqueued(first, last)
  return (is_known(ARGV[first + 1]) or is_known(ARGV[last]))
    and redis.call('SISMEMBER', PARTIAL, string.sub(ARGV[first + 1], 1, 20)) == 0
end

-- The options are ARGV[first], and the jobs follow them up to ARGV[last].
function enqueue(first, last)
  local options = read_options(ARGV[first])
  options.count = last - first
  if options.key then return add_keyed(options, new_job(options, ARGV[last])) end
  local batch = options.count > 1 and string.sub(ARGV[first + 1], 1, 20)
  local is_resumed = batch and redis.call('SADD', PARTIAL, batch) == 0
  as_batch(function()
    for i = first + 1, last do
      if not (is_resumed and is_known(ARGV[i])) then
        schedule_at(new_job(options, ARGV[i]), 'enqueued', options.due)
      end
    end
  end)
  if batch then redis.call('SREM', PARTIAL, batch) end
  return ''
end
