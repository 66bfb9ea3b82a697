#!lua flags=allow-oom
-- Reports which claims still hold, so that a supervisor can stop the attempts of the others.
--
-- ARGV[2]    the owner
-- ARGV[3..]  "<token><claim's number>" for each claim
-- Returns    a letter for each. h: the owner holds it. t: it was taken, and the job runs again or
--            has ended. f: Redis has forgotten it, and the job may never come back.
-- Uses: queue

local TOKEN_LENGTH = 20

local owner, tokens, members = ARGV[2], {}, {}
for i = 1, #ARGV - 2 do
  tokens[i] = string.sub(ARGV[i + 2], 1, TOKEN_LENGTH)
  members[i] = owner .. ' ' .. tokens[i]
end

-- A claim that RUNNING has lost has no lease.
local letters, is_listed = {}, redis.call('ZMSCORE', RUNNING, unpack(members))
for i, text in ipairs(redis.call('HMGET', JOBS, unpack(tokens))) do
  if text then
    local claim = string.match(text, '^ru %S+ %S+ %S+ %S+ %S+ (%S+)')
    local is_own = claim == owner .. '/' .. string.sub(ARGV[i + 2], TOKEN_LENGTH + 1)
    letters[i] = not is_own and 't' or is_listed[i] and 'h' or 'f'
  else
    local signs = redis.call('EXISTS', finished_key(tokens[i]), BASE .. 'silent:' .. owner)
    letters[i] = signs > 0 and 't' or 'f'
  end
end
return table.concat(letters)
