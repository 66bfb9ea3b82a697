#!lua flags=allow-oom
-- Finds the dead letters that name an `on_dead` handler, but were made without its job. Workers of
-- the first release make those. META's `swept` is the time of death up to which there are none.
--
-- ARGV[2]    the time that the last call returned, or "-" for a first call
-- ARGV[3..]  "<token> <version>\n<handling>" (see lib/handlers.lua) for the jobs that it returned
-- Returns    { the time of the last death in this page, a dead letter, ... }, or {} at the end
-- Events     restored for the dead letters; enqueued for their handlers
-- Uses: queue states handlers

local PAGE = 100

-- Without META there is nowhere to keep the cursor, and each call would return the same page.
if not epoch then return {} end

for i = 3, #ARGV do
  local token, version, handling = string.match(ARGV[i], '^(%S+) (%d+)\n(.+)$')
  local job = load(token)
  if job and job.state == 'dead' and job.version == tonumber(version) then
    job.died = redis.call('ZSCORE', DEAD, token)
    job.extras.dead_since = job.extras.dead_since or job.version
    with_handler(job, handling, function() transition(job, 'dead', 'restored') end)
  end
end
if ARGV[2] ~= '-' then redis.call('HSET', META, 'swept', ARGV[2]) end

local after = '(' .. (redis.call('HGET', META, 'swept') or '-1')
local page = redis.call('ZRANGE', DEAD, after, now - 1, 'BYSCORE', 'LIMIT', 0, PAGE, 'WITHSCORES')
local reply = {}
for i = 2, #page, 2 do
  if budget <= 0 then break end
  -- The cursor is a time, so a page has all the deaths of a millisecond or none.
  if page[i] ~= reply[1] then
    reply[1] = page[i]
    for _, token in ipairs(redis.call('ZRANGE', DEAD, page[i], page[i], 'BYSCORE')) do
      local job = load(token)
      if job and lacks_handler(job) then reply[#reply + 1] = wire(job) end
    end
  end
end
return reply
