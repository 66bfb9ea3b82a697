#!lua
-- Applies chains of steps: outbox rows, and lost jobs from their records. No claim can come between
-- two steps, and an expected receipt that is missing holds back the rest of its chain.
--
-- ARGV[2]    "<read at> <epoch> <position> <mark> <accepted>": a microsecond no later than the
--            sender's look at the database; the checkpoint that it saw there, "- 0-0 0" for none,
--            or "- - 0" if it did not look; and the foreign epoch for which it brings the lost jobs
--            along, or "-"
-- ARGV[3..]  for each step "<verb> <count> <starts><goes on> <sender> <number> <name> ...", and then
--            <count> arguments. <starts> is 1 if the step starts a chain, and <goes on> is 1 if its
--            chain goes on in a later script; else each is 0.
--            <verb> is enqueue, cancel, reschedule, replay or discard, with the arguments of that
--            script; restore, with those of lib/restore.lua; or expect, which only wants a receipt.
--            <sender> <number> is the direct write that the step stands in for, or "- 0".
-- Returns    { now in microseconds, "done", "stale", "behind", "ahead" or "foreign", the epoch,
--              if done, for each step its receipt, after a "+" if it is new, or nil }
-- Events     those of the verbs, and after each step everything from <name> on
--
-- Uses: queue once states enqueue change restore loss_check seals deliver

return deliver(true)
