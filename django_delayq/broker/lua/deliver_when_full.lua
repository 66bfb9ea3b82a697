#!lua flags=allow-oom
-- deliver.lua for a Redis at its maxmemory: a chain stops at an enqueue that needs room.
--
-- Uses: queue once job keys events states enqueue change restore lineage deliver

return deliver(false)
