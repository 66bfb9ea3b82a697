#!lua
-- Adds jobs of one task, all with the same options.
--
-- ARGV[2]    "<when> <priority> <keep_result> <conflict> <task> <earlier name> ...\n<key>\n
--            <ceiling> <extras>". <conflict> is "replace", "keep", or the id of a job in another
--            queue that has the key. <ceiling> is a <when> past which replacing the job does not
--            put it off. <extras> is JSON, in which "by" is the user. The last three may be empty.
-- ARGV[3..]  "<token><payload>" for each job; only one if there is a key
-- Returns    the id of the job that kept the key, or nothing
-- Events     enqueued; cancelled for the job that lost the key
--
-- Uses: queue once states enqueue

return (once(function()
  open_epoch()
  return enqueue(2, #ARGV)
end))
