#!lua flags=no-writes
-- Reads several jobs without their outcomes and payloads, which can be large.
--
-- ARGV[2..]  a token each
-- Returns    { now, a job that Redis knows, ... }
-- Uses: queue job

local reply = { now }
for i = 2, #ARGV do
  local job = load(ARGV[i]) or load_finished(ARGV[i])
  if job then reply[#reply + 1] = job.token .. ' ' .. dump(job, '', '', shown_state(job)) end
end
return reply
