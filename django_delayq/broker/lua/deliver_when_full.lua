#!lua flags=allow-oom
-- deliver.lua for a Redis at its maxmemory, with the same arguments and reply. It holds back each
-- enqueue that needs room, and the later steps on the same jobs or key.
-- Uses: queue once states enqueue change restore loss_check seals deliver

return deliver(false)
