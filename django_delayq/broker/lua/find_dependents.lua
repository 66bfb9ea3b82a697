#!lua flags=no-writes
-- Lists the jobs that may wait for any of several prerequisites, including those that no worker has
-- linked yet. An id can repeat, and its job may have ended or been rolled back.
--
-- ARGV[2]    how many ids to list at most
-- ARGV[3..]  a prerequisite's token each
-- Returns    { a dependent's id, ... }
-- Uses: queue dependents

local found, most = {}, tonumber(ARGV[2])
if not any_prerequisites then return found end

local function add(ids)
  for _, id in ipairs(ids) do found[#found + 1] = id end
end

for i = 3, #ARGV do
  if #found < most then add(redis.call('ZRANGE', dependents_key(ARGV[i]), 0, most - #found - 1)) end
  if #found < most then add(redis.call('SRANDMEMBER', awaited_key(ARGV[i]), most - #found)) end
end
return found
