#!lua flags=no-writes
-- Lists the workers that ran renew_leases.lua in the last hour, the most recently seen first.
--
-- Returns  { now, { a worker's name, when it was last seen, its profile or nil }, ... }
-- Uses: queue

local reply = { now }
local seen = redis.call(
  'ZRANGE', BASE .. 'workers', '+inf', now - 3600000, 'BYSCORE', 'REV', 'LIMIT', 0, BUDGET,
  'WITHSCORES')
local names = {}
for i = 1, #seen, 2 do names[#names + 1] = seen[i] end
if #names == 0 then return reply end

for i, profile in ipairs(redis.call('HMGET', BASE .. 'profiles', unpack(names))) do
  reply[i + 1] = { names[i], tonumber(seen[2 * i]), profile }
end
return reply
