#!lua
-- Makes dead letters ready again, with a fresh retry budget.
--
-- ARGV[2]    the user, or nothing
-- ARGV[3..]  "<token> <version> <priority> <keep_result> <task> <earlier name> ..." for each.
--            The version keeps a slow caller from also replaying the job's next death.
--            A <keep_result> of "-" leaves the job's own.
-- Returns    "applied", "not_found" or "key_taken" for each, with spaces between
-- Events     replayed
--
-- Uses: queue once states

-- The extras that say what has happened to the job, and not what it is.
local OF_ITS_PAST = {
  'adrift', 'cancel', 'ceiling', 'deferrals', 'failures', 'losses', 'paced', 'postponements',
  'progress', 'slot', 'winner',
}

local function replay(argument)
  local token, version, priority, keep, names =
    string.match(argument, '^(%S+) (%d+) (%S+) (%S+) (.+)$')
  names = words(names)
  local job = load(token)
  if not job or job.state ~= 'dead' or job.version ~= tonumber(version) then return 'not_found' end
  local key = job.extras.key
  if key and unstarted_among(holders_by_names(names, key)) then return 'key_taken' end

  job.task, job.priority, job.keep = names[1], tonumber(priority), tonumber(keep) or job.keep
  local extras = job.extras
  for _, name in ipairs(OF_ITS_PAST) do extras[name] = nil end
  extras.troubled, extras.waits = 1, extras.waits and now
  if key then take_key(job, names) end
  move_to_due(job, 'replayed', now)
  return 'applied'
end

act_for(ARGV[2])
return (once(function()
  local outcomes = {}
  for i = 3, #ARGV do outcomes[i - 2] = replay(ARGV[i]) end
  return table.concat(outcomes, ' ')
end))
