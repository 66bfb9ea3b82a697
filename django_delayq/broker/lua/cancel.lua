#!lua flags=allow-oom
-- Cancels a job, or every unfinished job with a key.
--
-- ARGV[2]  "<token>" or "<task> <earlier name> ...\n<key>"
-- ARGV[3]  the id of the job that takes over the key, or nothing
-- Returns  "applied", "running" or "not_found"
-- Events   cancelled
--
-- Uses: queue once job keys events states

return (once(function()
  local outcome = 'not_found'
  for _, job in ipairs(subjects(ARGV[2])) do
    if UNSTARTED[job.state] then
      outcome = 'applied'
    elseif job.state == 'running' and outcome ~= 'applied' then
      outcome = 'running'
    end
    if job.state ~= 'dead' and not job.extras.cancel then
      cancel(job, ARGV[3] ~= '' and ARGV[3] or nil)
    end
  end
  return outcome
end))
