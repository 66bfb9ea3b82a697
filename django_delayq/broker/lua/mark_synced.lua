#!lua flags=allow-oom
-- Records that Redis has every ordered job that was committed before some time, so that the ordered
-- jobs which had arrived by then may start. See lib/order_heads.lua.
--
-- ARGV[2]  "<epoch>/<term>", as it was before the worker looked at the database
-- ARGV[3]  the millisecond at which that look began
-- ARGV[4]  the millisecond of the first call whose row Redis could not take, or "-"
-- Uses: queue

local generation, time = ARGV[2], tonumber(ARGV[3])
if generation ~= (epoch or '') .. '/' .. (term or '') then return end
local known, known_time = string.match(redis.call('HGET', META, 'synced') or '', '^(%S+) (%d+)')
-- A time in the future is from before Redis's clock was set back.
if known == generation and time < tonumber(known_time) and tonumber(known_time) <= now then return end
redis.call('HSET', META, 'synced', table.concat(ARGV, ' ', 2))
