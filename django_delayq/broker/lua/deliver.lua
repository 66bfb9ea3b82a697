#!lua
-- Applies outbox rows, and restores of lost jobs. Each is a step, which leaves a receipt and is
-- skipped if it has one. Steps that must stay in order form a chain. No claim can come between two.
--
-- ARGV[2]    what the sender read from the database, "<read at> <checkpoint> <accepted>":
--              read at     a microsecond no later than that read
--              checkpoint  "<epoch> <position> <mark>"; "- 0-0 0" if none; "- - 0" if not read
--              accepted    the epoch after a total loss, if the steps restore their jobs; or "-"
-- ARGV[3..]  for each step "<verb> <count> <starts><goes on> <client> <number> <name>
--            <location>", and then the verb's <count> arguments:
--              verb     enqueue, cancel, reschedule, replay or discard, as the script of that name;
--                       restore (lib/restore.lua); or expect, which stops its chain if the named
--                       receipt is missing
--              starts   1 if the step starts a chain; <goes on> is 1 if a later script continues it
--              client   with <number>, the unanswered direct write that the step replaces, or "- 0"
--              name     for a row, its token. <location> tells the audit writer where to delete it.
-- Returns    { now in microseconds, "done" or why nothing was applied (see Python's SyncStatus),
--              the epoch, and if done each step's receipt: after "+" if new, nil if it must wait }
-- Events     those of the verbs; after each step, a `d` entry, "<name> <location>"
-- Uses: meta

-- Uses: plain_step deliver_plain
return { now_micros, 'done', epoch, '+' .. new_receipt }

-- Uses: queue once states enqueue change restore loss_check seals deliver
return deliver(true)
