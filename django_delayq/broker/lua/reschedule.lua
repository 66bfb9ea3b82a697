#!lua flags=allow-oom
-- Gives an unstarted job a new due time.
--
-- ARGV[2]  "<token>" or "<task> <earlier name> ...\n<key>"
-- ARGV[3]  "@<millisecond>" or "+<milliseconds>"
-- Returns  "applied", "running" or "not_found"
-- Events   rescheduled
--
-- Uses: queue once job keys events states

return (once(function()
  local jobs = subjects(ARGV[2])
  local job = unstarted_among(jobs)
  if job then
    -- The lane for jobs that must run alone is not watched to the millisecond.
    job.extras.losses = nil
    move_to_due(job, 'rescheduled', due_time(ARGV[3]))
    return 'applied'
  end
  return jobs[1] and jobs[1].state == 'running' and 'running' or 'not_found'
end))
