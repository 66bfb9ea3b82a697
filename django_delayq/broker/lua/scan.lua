#!lua flags=no-writes
-- Reads a page of the unfinished jobs and dead letters. No change of state makes the scan miss one.
--
-- ARGV[2]  the cursor, which is 0 at the start
-- Returns  { the next cursor, which is 0 at the end, a job, ... }
-- Uses: queue job

local cursor, entries = unpack(redis.call('HSCAN', JOBS, ARGV[2], 'COUNT', 50))
local reply = { cursor }
for i = 1, #entries, 2 do
  local job = parse(entries[i], entries[i + 1])
  if not job.malformed then reply[#reply + 1] = wire(job) end
end
return reply
