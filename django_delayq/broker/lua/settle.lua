#!lua flags=allow-oom
-- Settles claims on behalf of a process that is gone.
--
-- ARGV[2]    the limits, which lib/rates.lua describes
-- ARGV[3..]  the settlements, which lib/settle.lua describes
-- Returns    the first two letters of each job's new state, or "--" if its claim had ended
-- Events     those of the settlements
-- Uses: queue once states settle

set_limits(ARGV[2])
return (once(function() return settle_all(3) end))
