#!lua flags=no-writes
-- Reads the prerequisites' outcomes that a dependent has received.
--
-- ARGV[2]    the dependent's token
-- ARGV[3..]  a prerequisite's id each
-- Returns    { for as many as the budget allows, the outcome; nil if none was received; or, if
--              the outcome is not there, "!" after an eviction and else "-" }
-- Uses: queue job dependents

local outcomes, absent = {}, were_results_evicted() and '!' or '-'
for i = 3, #ARGV do
  if budget <= 0 then break end
  local is_met = redis.call('SISMEMBER', met_key(ARGV[2]), ARGV[i]) == 1
  outcomes[i - 2] = is_met and (redis.call('HGET', RESULTS, ARGV[i]) or absent)
  spend(#(outcomes[i - 2] or ''))
end
return outcomes
