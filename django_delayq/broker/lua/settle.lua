#!lua flags=allow-oom
-- Ends claims on behalf of a process that is gone.
--
-- ARGV[2]    the limits, which lib/rates.lua describes
-- ARGV[3..]  a settlement each
-- Returns    the settled states
-- Events     those of the settlements
--
-- Uses: queue once states settle

set_limits(ARGV[2])
return (once(function() return settle_all(3) end))
