-- Ends the jobs that have not started in time, wherever they wait.

expired_jobs = {}

function has_expired(job)
  return job.extras.expires and job.extras.expires < now
end

function expire(job)
  transition(job, 'expired', 'expired')
  expired_jobs[#expired_jobs + 1] = job.token .. ' ' .. job.task
end

-- Spends at most half the budget, so that a flood of expired jobs does not block claims.
function expire_overdue()
  local overdue = redis.call('ZRANGE', EXPIRIES, '-inf', now - 1, 'BYSCORE', 'LIMIT', 0, 100)
  for _, token in ipairs(overdue) do
    if budget <= BUDGET / 2 then break end
    local job = load(token)
    if job and UNSTARTED[job.state] and has_expired(job) then
      expire(job)
    else
      redis.call('ZREM', EXPIRIES, token)
    end
  end
end

function next_expiry() return first_time(EXPIRIES) + 1 end
