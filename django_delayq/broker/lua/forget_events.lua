#!lua flags=allow-oom
-- Deletes forgotten jobs' earlier events from a stream that nothing stores, as in eager mode.
--
-- ARGV[2]  the cursor: "-", or what the last call returned
-- ARGV[3]  the object that the jobs are about, or nothing
-- ARGV[4]  "<token> ..."
-- Returns  the next cursor, or nothing at the end of the stream
-- Uses: queue job

local wanted = {}
for _, token in ipairs(words(ARGV[4])) do wanted[token] = true end

local entries = redis.call('XRANGE', EVENTS, ARGV[2], '+', 'COUNT', 100)
for _, entry in ipairs(entries) do
  local token, text = string.match(entry[2][2], '^%S+ %S+ %S+ %S+ %S+ (%S+) (.*)$')
  local extras = token and parse(token, text).extras
  if extras and not extras.forgotten and (wanted[token] or extras.about == ARGV[3]) then
    redis.call('XDEL', EVENTS, entry[1])
  end
end
return entries[1] and '(' .. entries[#entries][1] or ''
