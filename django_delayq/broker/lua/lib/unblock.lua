-- Lets a dependent go, once all its prerequisites have succeeded.

-- It joins the queue now, and does not count as having lagged while it waited. But one that is past
-- its ceiling keeps that place, or each replacement would go to the back.
function unblock(job)
  job.extras.waits = nil
  local due = math.max(job.due, math.min(now, job.extras.ceiling or now))
  transition(job, unstarted_state(job, due), 'unblocked', { due = due })
end

-- The job behind an entry in WAITING. An entry without one is removed.
function load_waiting(token)
  local job = load_or_set_aside(token, token)
  if job and job.state == 'waiting' then return job end
  stop_waiting(token)
end
