#!lua flags=allow-oom
-- deliver.lua for a Redis at its maxmemory: it holds back each enqueue that needs room, and the
-- later steps on its jobs or its key.
--
-- Uses: queue once states enqueue change restore loss_check seals deliver

return deliver(false)
