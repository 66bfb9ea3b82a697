-- Settles claims: stores how an attempt ended, and finishes, retries or dead-letters its job.
--
-- A settlement is "<token> <claim> <kind> <next> <started> <duration>\n<outcome>". <kind> is the
-- kind of event. Python has decided <next>: "dead", "same" (keep the due time) or a <when>.
-- With "isolate:" before it, the job becomes a poison job at once.
-- "hold:<millis>:<name>,<name>,...:" comes first if the task of those names holds the job's group.
-- If the job may die, a handling can follow on further lines (see lib/handlers.lua).
-- Uses: plain handlers

-- The extra that counts each kind of settlement.
local COUNTERS = {
  failed = 'failures', postponed = 'postponements', deferred = 'deferrals', lost = 'losses',
}
local NEVER_BEGAN = { returned = true, deferred = true }
-- Every operation on a key reads all its jobs, so a series may not pile up retries without end.
local MAX_HOLDERS = 200
local TOO_MANY = '!{"type":"TooManyRetries",'
  .. '"message":"Too many jobs with its key, each enqueued by the last, wait to run again."}'

-- A ceiling is the latest due time that replacements of a keyed job can reach. The newer job got a
-- fresh one because `job` was claimed. As `job` never began, its earlier ceiling applies again.
local function pass_ceiling_on(job, newer)
  local ceiling, own = job.extras.ceiling, newer.extras.ceiling
  if ceiling and own and ceiling < own and UNSTARTED[newer.state] and newer.attempts == 0 then
    newer.extras.ceiling = ceiling
    schedule_at(newer, 'rescheduled', math.min(newer.due, ceiling))
  end
end

local function die(job, kind, change)
  with_handler(job, change.attempt.handling, function() transition(job, 'dead', kind, change) end)
end

-- Ends the claim on a running job. `attempt` is { outcome, timing, handling }, or nil if none.
function release(job, kind, next_step, attempt)
  local change = { worker = owner_of(job), attempt = attempt }
  if job.extras.forgotten and attempt then attempt.outcome = job.outcome end
  if job.extras.paced then
    if NEVER_BEGAN[kind] then refund_start(job) else correct_start(job, attempt.timing) end
  end
  if kind == 'succeeded' then
    job.outcome = attempt.outcome
    return transition(job, 'succeeded', kind, change)
  end

  local extras, counter = job.extras, COUNTERS[kind]
  if counter then extras[counter] = (extras[counter] or 0) + 1 end
  if kind == 'failed' or kind == 'postponed' then extras.losses = nil end
  if string.sub(next_step, 1, #'isolate:') == 'isolate:' then
    next_step = string.sub(next_step, #'isolate:' + 1)
    extras.losses = math.max(extras.losses or 0, ISOLATE_AFTER)
  end
  if NEVER_BEGAN[kind] then job.attempts = math.max(0, job.attempts - 1) end
  if not NEVER_BEGAN[kind] then keep_from_expiring(job) end
  if attempt and attempt.outcome ~= '' then job.outcome = attempt.outcome end

  if kind == 'cancelled' and not is_stopped(job) then extras.cancel, extras.winner = 1, nil end
  if kind == 'cancelled' or ends_by_cancel(job) then
    return transition(job, 'cancelled', kind, change)
  end
  if kind == 'discarded' then return transition(job, 'discarded', kind, change) end
  if next_step == 'dead' then return die(job, kind, change) end
  local newer, holder_count = newer_rival(job)
  if newer then
    extras.winner = id_of(newer)
    if job.attempts == 0 then pass_ceiling_on(job, newer) end
    return transition(job, 'cancelled', kind, change)
  end
  if extras.series and holder_count > MAX_HOLDERS and not NEVER_BEGAN[kind] then
    if attempt.outcome == '' then
      kind, job.outcome, attempt.outcome = 'failed', TOO_MANY, TOO_MANY
    end
    return die(job, kind, change)
  end
  -- Keeping its old due time gives the job back its place in the queue.
  change.due = next_step ~= 'same' and due_time(next_step) or nil
  if kind == 'suspended' then
    -- A workflow's run has come to its next wait, so its earlier trouble is over.
    for _, name in pairs(COUNTERS) do extras[name] = nil end
    if extras.woken then change.due = now end
  end
  extras.woken = nil
  transition(job, 'scheduled', kind, change)
  -- The job keeps its counts of earlier failures, but this attempt only asked to wait.
  if kind == 'postponed' and is_retry(job) then unlist_as_retry(job) end
end

-- Applies the hold with which `next_step` starts, if any, and returns the rest.
local function apply_hold(job, next_step)
  local delay, names, rest = string.match(next_step, '^hold:([^:]+):([^:]+):(.+)$')
  if not delay then return next_step end
  local ends = due_time(delay)
  hold_group(names, job.extras.group, ends)
  job.extras.holds = ends
  return rest
end

-- Applies a settlement. Returns the new state's first two letters, or "--" if the claim had ended.
local function settle(settlement, fetched)
  local token, claim, kind, next_step, timing, outcome_at =
    string.match(settlement, '^([^ ]+) ([^ ]+) ([^ ]+) ([^ ]+) ([^\n]+)\n()')
  local text, outcome = read(token, fetched), string.sub(settlement, outcome_at)
  if kind == 'succeeded' and succeed_plain(token, text, claim, timing, outcome) then
    return 'su'
  end
  local job = load(token, text)
  -- The group is held even if the claim has ended: the service that asked for it still means it.
  if job and kind ~= 'succeeded' then next_step = apply_hold(job, next_step) end
  if job and job.claim == claim then
    local attempt = { timing = timing, outcome = outcome }
    if kind ~= 'succeeded' then attempt.outcome, attempt.handling = split_handling(outcome) end
    release(job, kind, next_step, attempt)
    return string.sub(job.state, 1, 2)
  end
  local member = owner_in(claim) .. ' ' .. token
  flush_writes(RUNNING)
  if (not job or job.malformed) and redis.call('ZREM', RUNNING, member) == 1 then
    load_or_dead_letter(token, token)
  end
  return '--'
end

-- Applies the settlements from ARGV[first] on, and returns two letters for each.
function settle_all(first)
  if first > #ARGV then return '' end
  local tokens, states = {}, {}
  for i = first, #ARGV do tokens[i - first + 1] = string.match(ARGV[i], '^[^ ]+') end
  local texts = redis.call('HMGET', JOBS, unpack(tokens))
  as_batch(function()
    for i = 1, #tokens do states[i] = settle(ARGV[first + i - 1], texts[i]) end
  end)
  return table.concat(states)
end

-- Loads a job that RUNNING lists for `owner`. If the entry is outdated, removes it and returns nil.
function load_owned(owner, token)
  local job = load_or_dead_letter(token, token)
  if job and job.state == 'running' and owner_of(job) == owner then return job end
  redis.call('ZREM', RUNNING, owner .. ' ' .. token)
end
