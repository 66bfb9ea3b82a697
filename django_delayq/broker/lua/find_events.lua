#!lua flags=no-writes
-- Searches the audit stream for each job's latest event, newest first.
--
-- ARGV[2]  "<token> ..."
-- ARGV[3]  the cursor: "+", or what the last call returned
-- ARGV[4]  "all" to look for their earlier events too, or nothing
-- Returns  { the next cursor, or "" if the search is complete, an event, ... }
-- Uses: queue

local wanted = {}
for token in string.gmatch(ARGV[2], '%S+') do wanted[token] = true end

local start, events = ARGV[3], {}
while budget > 0 and start ~= '' do
  local entries = redis.call('XREVRANGE', EVENTS, start, '-', 'COUNT', 20)
  for _, entry in ipairs(entries) do
    local event = entry[2][2]
    local token = string.match(event, '^%S+ %S+ %S+ %S+ %S+ (%S+) ')
    if token and wanted[token] then events[#events + 1], wanted[token] = event, ARGV[4] end
    start = '(' .. entry[1]
    spend(#event)
  end
  if #entries == 0 or not next(wanted) then start = '' end
end
return { start, unpack(events) }
