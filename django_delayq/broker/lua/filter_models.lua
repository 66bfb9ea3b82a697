#!lua flags=no-writes
-- Returns those of the given models that an unfinished job or a dead letter is about.
--
-- ARGV[2..]  "<app>.<model>" each
-- Returns    { a model, ... }
-- Uses: queue indexes

local used = {}
for i = 2, #ARGV do
  -- The model is followed by ":" and a key, or by "@" and a tenant. "A" is the character after "@".
  local first, last = '[' .. ARGV[i] .. ':', '(' .. ARGV[i] .. 'A'
  if redis.call('ZRANGE', ABOUT, first, last, 'BYLEX', 'LIMIT', 0, 1)[1] then
    used[#used + 1] = ARGV[i]
  end
end
return used
