#!lua flags=no-writes
-- Lists the queue's lanes, which a listing then pages through.
--
-- Returns  { now, { a lane, 1 if a limit holds it back or else 0 }, ... }
-- Uses: queue lanes

local reply = { now }
for i, lane in ipairs(all_lanes()) do reply[i + 1] = { lane, is_throttled(lane) and 1 or 0 } end
return reply
