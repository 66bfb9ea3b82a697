#!lua
-- Adds jobs of one task, all with the same options. Jobs from the outbox use deliver.lua instead.
--
-- ARGV[2]    the options, in three lines. <key>, <ceiling> and <extras> may be empty.
--              <when> <priority> <keep_result> <conflict> <task> <earlier name> ...
--              <key>
--              <ceiling> <extras>
--            <when> is the due time (see due_time() in lib/queue.lua). <conflict> is "replace",
--            "keep", or the id of a job in another queue that has the key. <ceiling> is the latest
--            <when> that replacements can push the job to. <extras> is JSON; "by" names a user.
-- ARGV[3..]  "<token><payload>" for each job; only one job if there is a key
-- Returns    the id of the job that kept the key instead of the new one, or nothing
-- Events     enqueued; cancelled for the job that lost the key
-- Uses: queue once states enqueue

return (once(function()
  open_epoch()
  return enqueue(2, #ARGV)
end))
