#!lua flags=no-writes
-- Reads the jobs that still wait for prerequisites, without their outcomes and payloads.
--
-- ARGV[2..]  a token each
-- Returns    { for as many as the budget allows: "" if the job does not wait, or else "1<job>" if
--              it is conditional and "0<job>" if it is not }
-- Uses: queue job

local function describe(token)
  local job = load(token)
  if not job or job.state ~= 'waiting' then return '' end
  -- A conditional job names itself as its prerequisite. See core/conditional.py.
  local names_itself = string.find(job.payload, '"after":["' .. id_of(job) .. '"]', 1, true)
  return (names_itself and '1' or '0') .. token .. ' ' .. dump(job, '', '')
end

local replies = {}
for i = 2, #ARGV do
  if budget <= 0 then break end
  replies[i - 1] = describe(ARGV[i])
end
return replies
