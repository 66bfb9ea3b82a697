#!lua flags=no-writes
-- Reads when the queue was last paused or resumed.
--
-- Returns  the stamp that pause.lua gave that decision, or 0
-- Uses: queue

return redis.call('HGET', META, 'decided') or '0'
