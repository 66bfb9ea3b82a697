#!lua flags=no-writes
-- Lists the newest unfinished jobs and dead letters that are about an object.
--
-- ARGV[2]  the object
-- ARGV[3]  how many
-- Returns  { now, a job, ... }
-- Uses: queue indexes

-- "\v" is the character after the newline.
local first, last = '[' .. ARGV[2] .. '\n', '(' .. ARGV[2] .. '\v'
local entries = redis.call('ZRANGE', ABOUT, last, first, 'BYLEX', 'REV', 'LIMIT', 0, ARGV[3])
local reply = { now }
for _, entry in ipairs(entries) do
  local job = budget > 0 and load(string.sub(entry, #ARGV[2] + 2))
  if job then reply[#reply + 1] = wire(job) end
end
return reply
