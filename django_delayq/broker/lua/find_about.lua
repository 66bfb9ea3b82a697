#!lua flags=allow-oom
-- Pages through the tokens of the jobs that are about an object, in order. Among finished jobs, it
-- drops the entries of those that have expired, since the key of that index names the object.
--
-- ARGV[2]  the object
-- ARGV[3]  "stored" for unfinished jobs and dead letters, or "finished"
-- ARGV[4]  the last token of the previous page, or "0"
-- Returns  { a token, ... }
-- Uses: queue indexes

local function page(index, first, last)
  return redis.call('ZRANGE', index, '(' .. first, last, 'BYLEX', 'LIMIT', 0, BUDGET)
end

if ARGV[3] == 'stored' then
  -- "\v" is the character after the newline.
  local entries = page(ABOUT, ARGV[2] .. '\n' .. ARGV[4], '(' .. ARGV[2] .. '\v')
  for i, entry in ipairs(entries) do entries[i] = string.sub(entry, #ARGV[2] + 2) end
  return entries
end

local index = finished_about_key(ARGV[2])
local tokens = page(index, ARGV[4], '+')
for _, token in ipairs(tokens) do
  if redis.call('EXISTS', finished_key(token)) == 0 then redis.call('ZREM', index, token) end
end
return tokens
