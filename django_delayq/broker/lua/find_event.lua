#!lua flags=no-writes
-- Looks for a job's latest event among those that are not stored yet, newest first.
--
-- ARGV[2]  the token
-- ARGV[3]  where to go on from: "+", or what the last call returned
-- Returns  { "", the event }, { where to go on from }, or { } at the end of the stream
--
-- Uses: queue

local start = ARGV[3]
while budget > 0 do
  local entries = redis.call('XREVRANGE', EVENTS, start, '-', 'COUNT', 20)
  if #entries == 0 then return {} end
  for _, entry in ipairs(entries) do
    local event = entry[2][2]
    if string.match(event, '^%S+ %S+ %S+ %S+ %S+ (%S+) ') == ARGV[2] then return { '', event } end
    start = '(' .. entry[1]
    spend(#event)
  end
end
return { start }
