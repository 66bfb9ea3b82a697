-- Adds jobs of one task, all with the same options. enqueue.lua describes the arguments.

local function read_batch(options)
  local when, priority, keep, conflict, names, key =
    string.match(options, '^(%S+) (%S+) (%d+) (%S+) ([^\n]+)\n(.*)$')
  return {
    due = due_time(when), priority = tonumber(priority), keep = tonumber(keep),
    conflict = conflict, names = words(names), key = key ~= '' and key or nil,
  }
end

local function new_job(batch, argument)
  return {
    token = string.sub(argument, 1, 20), version = 0, priority = batch.priority, attempts = 0,
    keep = batch.keep, claim = '-', task = batch.names[1], extras = { key = batch.key },
    outcome = '', payload = string.sub(argument, 21),
  }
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
  for _, rival in ipairs(rivals) do
    if UNSTARTED[rival.state] then cancel(rival, id_of(job)) end
  end
  take_key(job, batch.names)
  move_to_due(job, 'enqueued', batch.due)
  return ''
end

-- The options are ARGV[first], and the jobs follow them up to ARGV[last].
local function enqueue(first, last)
  local batch = read_batch(ARGV[first])
  if batch.key then return add_keyed(batch, new_job(batch, ARGV[last])) end
  for i = first + 1, last do move_to_due(new_job(batch, ARGV[i]), 'enqueued', batch.due) end
  return ''
end
