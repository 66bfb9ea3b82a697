-- Cancels and reschedules, as cancel.lua and reschedule.lua describe. The answer is an `Outcome`.

local function answer_for(job)
  return (job.state == 'running' or job.extras.adrift) and 'running' or 'applied'
end

function cancel_target(first, last)
  set_actor(first + 3 <= last and ARGV[last])
  local winner, which = ARGV[first + 1], ARGV[first + 2]
  local answer = 'not_found'
  for _, job in ipairs(jobs_of_target(ARGV[first])) do
    local chosen = job.state == 'running' or (UNSTARTED[job.state] and which ~= 'running')
    if chosen and answer ~= 'applied' then answer = answer_for(job) end
    if chosen and not job.extras.cancel then cancel(job, winner ~= '' and winner or nil) end
  end
  return answer
end

function reschedule_target(first, last)
  set_actor(first + 2 <= last and ARGV[last])
  local jobs = jobs_of_target(ARGV[first])
  local job = unstarted_among(jobs)
  if job then
    -- Take a poison job out of isolation, since no worker watches that lane to the millisecond.
    job.extras.losses = nil
    schedule_at(job, 'rescheduled', due_time(ARGV[first + 1]))
    return answer_for(job)
  end
  return jobs[1] and jobs[1].state == 'running' and 'running' or 'not_found'
end
