#!lua flags=allow-oom
-- Tries what the other scripts need of a server: TIME, and each data type on a key that the script
-- has not declared. It leaves nothing behind.
--
-- Returns  nothing, or the error "DENIED <command> <the server's reason>"
-- Uses: queue

local TRIAL = BASE .. 'trial'

for _, command in ipairs({
  { 'SET', TRIAL, 1 }, { 'HSET', TRIAL, 1, 1 }, { 'RPUSH', TRIAL, 1 }, { 'SADD', TRIAL, 1 },
  { 'ZADD', TRIAL, 1, 1 }, { 'XADD', TRIAL, '*', 1, 1 },
}) do
  -- UNLINK comes first too, so that nothing is written which cannot be deleted.
  for _, step in ipairs({ { 'UNLINK', TRIAL }, command, { 'UNLINK', TRIAL } }) do
    local reply = redis.pcall(unpack(step))
    if type(reply) == 'table' and reply.err then
      return redis.error_reply('DENIED ' .. step[1] .. ' ' .. reply.err)
    end
  end
end
