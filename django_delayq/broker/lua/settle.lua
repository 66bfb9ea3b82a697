#!lua flags=allow-oom
-- Ends claims on behalf of a process that is gone.
--
-- ARGV[2..]  a settlement each
-- Returns    the settled states
-- Events     those of the settlements
--
-- Uses: queue once states settle

return (once(function() return settle_all(2) end))
