#!lua flags=no-writes
-- Reads the batch after the one being stored, so that the caller can prepare it meanwhile. It may
-- be stored only once offer_events.lua has accepted its proof.
--
-- ARGV[2]  the id of the last entry of the batch being stored
-- ARGV[3]  the size of a batch
-- Returns  { the batch, its proof }, or { } if no entry follows. See lib/event_batches.lua.
-- Uses: queue event_batches

local batch, last_text = read_batch(ARGV[2], nil, tonumber(ARGV[3]))
if not last_text then return {} end
return { batch, table.concat({ ARGV[2], batch[1], redis.sha1hex(last_text) }, ' ') }
