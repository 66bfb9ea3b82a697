#!lua flags=allow-oom
-- Says which claims still stand, so that a supervisor can stop the attempts of the others.
--
-- ARGV[2]    the owner
-- ARGV[3..]  "<token><claim's number>" for each claim
-- Returns    a letter for each: h, the owner holds it; t, it was taken, and the job runs again or has
--            ended; f, Redis has forgotten the job, which may never come back
--
-- Uses: queue

local TOKEN_LENGTH = 20

local owner, tokens = ARGV[2], {}
for i = 3, #ARGV do tokens[i - 2] = string.sub(ARGV[i], 1, TOKEN_LENGTH) end

local letters = {}
for i, record in ipairs(redis.call('HMGET', JOBS, unpack(tokens))) do
  if record then
    local claim = string.match(record, '^ru %S+ %S+ %S+ %S+ %S+ (%S+)')
    letters[i] = claim == owner .. '/' .. string.sub(ARGV[i + 2], TOKEN_LENGTH + 1) and 'h' or 't'
  else
    local signs = redis.call('EXISTS', finished_key(tokens[i]), BASE .. 'silent:' .. owner)
    letters[i] = signs > 0 and 't' or 'f'
  end
end
return table.concat(letters)
