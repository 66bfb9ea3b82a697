#!lua flags=no-writes
-- Reads the range of the audit events that are not in the database yet.
--
-- Returns  { the oldest event's id, the newest event's id, their number }, or { } if there are none
-- Uses: queue

local oldest = redis.call('XRANGE', EVENTS, '-', '+', 'COUNT', 1)[1]
if not oldest then return {} end
local newest = redis.call('XREVRANGE', EVENTS, '+', '-', 'COUNT', 1)[1]
return { oldest[1], newest[1], redis.call('XLEN', EVENTS) }
