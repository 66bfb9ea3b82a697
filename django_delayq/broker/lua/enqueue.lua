#!lua
-- Adds jobs of one task, all with the same options.
--
-- ARGV[2]    "<when> <priority> <keep_result> <conflict> <task> <earlier name> ...\n<key>"
--            <conflict> is "replace", "keep", or the id of a job in another queue that has the key.
-- ARGV[3..]  "<token><payload>" for each job; only one if there is a key
-- Returns    the id of the job that kept the key, or nothing
-- Events     enqueued; cancelled for the job that lost the key
--
-- Uses: queue once job keys events states

local when, priority, keep, conflict, names, key =
  string.match(ARGV[2], '^(%S+) (%S+) (%d+) (%S+) ([^\n]+)\n(.*)$')
names = words(names)

local function new_job(argument)
  return {
    token = string.sub(argument, 1, 20), version = 0, priority = tonumber(priority), attempts = 0,
    keep = tonumber(keep), claim = '-', task = names[1], extras = {}, outcome = '',
    payload = string.sub(argument, 21),
  }
end

local function add_keyed(job, due)
  job.extras.key = key
  local rivals = holders_by_names(names, key)
  local winner = conflict ~= 'replace' and conflict ~= 'keep' and conflict
  if conflict == 'keep' and unstarted_among(rivals) then winner = id_of(unstarted_among(rivals)) end
  if winner then
    job.extras.winner = winner
    move(job, 'cancelled', 'enqueued', { due = due })
    return winner
  end
  for _, rival in ipairs(rivals) do
    if UNSTARTED[rival.state] then cancel(rival, id_of(job)) end
  end
  take_key(job, names)
  move_to_due(job, 'enqueued', due)
  return ''
end

return (once(function()
  if not stored_format then redis.call('HSET', META, 'format', FORMAT) end
  local due = due_time(when)
  if key ~= '' then return add_keyed(new_job(ARGV[3]), due) end
  for i = 3, #ARGV do move_to_due(new_job(ARGV[i]), 'enqueued', due) end
  return ''
end))
