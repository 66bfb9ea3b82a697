-- Releases a dependent once all its prerequisites have succeeded.

-- The job becomes due now, so its wait does not count as lag. A job past its ceiling (see
-- enqueue.lua) keeps that place, or each replacement would go to the back of the queue.
function unblock(job)
  job.extras.waits = nil
  local due = math.max(job.due, math.min(now, job.extras.ceiling or now))
  transition(job, unstarted_state(job, due), 'unblocked', { due = due })
end

-- Loads a job that WAITING lists. If the entry is outdated, removes it and returns nil.
function load_waiting(token)
  local job = load_or_dead_letter(token, token)
  if job and job.state == 'waiting' then return job end
  stop_waiting(token)
end
