-- Cancels and reschedules, as cancel.lua and reschedule.lua describe. The answer is an `Outcome`.
-- Uses: groups

local function answer_for(job)
  return (job.state == 'running' or job.extras.adrift) and 'running' or 'applied'
end

local function is_chosen(job, which)
  if which == 'unstarted' and job.attempts > 0 then return false end
  return job.state == 'running' or (UNSTARTED[job.state] and which ~= 'running')
end

local function cancel_once(job, winner, level)
  local is_new = not job.extras.cancel
    or not winner and (job.extras.winner or job.extras.cancel < level)
  if is_new then cancel(job, winner, level) end
end

local function cancel_successors(job, level)
  for _, other in ipairs(holders_by_names({ job.task }, job.extras.key)) do
    if (lead_in_series(other, job) or 0) > 0 then cancel_once(other, nil, level) end
  end
end

function cancel_target(first, last)
  set_actor(first + 3 <= last and ARGV[last])
  local winner, which = ARGV[first + 1] ~= '' and ARGV[first + 1] or nil, ARGV[first + 2]
  local answer, level = 'not_found', which == 'interrupt' and 2 or 1
  for _, job in ipairs(jobs_of_target(ARGV[first])) do
    if is_chosen(job, which) then
      if answer ~= 'applied' then answer = answer_for(job) end
      cancel_once(job, winner, level)
      if job.extras.key and job.attempts > 0 and not winner then cancel_successors(job, level) end
    elseif job.state == 'cancelled' then
      answer = 'applied' -- as the successor of a job before it
    end
  end
  return answer
end

-- Ends the hold on the job's group at the job's new due time, if that is sooner. Returns whether it
-- did. A person in the admin can do so with any job of the group, since the job that asked for the
-- hold may be gone. Code can do so only with that job.
local function override_hold(job, due)
  local asked, ends = job.extras.holds or 0, end_of_hold(job.task, job.extras.group)
  if asked > due then job.extras.holds = due end
  if math.max(due, now) >= ends or not (actor or asked >= ends) then return false end
  shorten_hold(job.task, job.extras.group, due)
  offer_turns(job.task, group_of(job), due)
  return true
end

function reschedule_target(first, last)
  set_actor(first + 2 <= last and ARGV[last])
  local jobs = jobs_of_target(ARGV[first])
  local job = unstarted_among(jobs)
  local due = due_time(ARGV[first + 1])
  if job and job.extras.workflow and job.attempts > 0 then
    -- A run keeps its place in its group's order, and its count of losses.
    transition(job, unstarted_state(job, due), 'rescheduled', { due = due })
    return answer_for(job)
  elseif job then
    -- A job that was due already keeps its place in its group.
    if override_hold(job, due) and math.max(due, job.due) <= now then return answer_for(job) end
    -- Take a poison job out of isolation, since no worker watches that lane to the millisecond.
    job.extras.losses = nil
    schedule_at(job, 'rescheduled', due)
    return answer_for(job)
  end
  job = jobs[1]
  if not job or job.state ~= 'running' then return 'not_found' end
  -- The run may have looked at its inbox already, so it must not go to sleep after this attempt.
  if job.extras.workflow and due <= now then
    job.extras.woken = 1
    note_on_running(job, 'rescheduled')
  end
  return 'running'
end
