#!lua flags=no-writes
-- The outcomes that a dependent has been told of.
--
-- ARGV[2]    its token
-- ARGV[3..]  a prerequisite's id each
-- Returns    { for as many as the budget allows, the outcome; nil if it has not been told; or, if
--              the outcome is not there, "!" after an eviction and else "-" }
--
-- Uses: queue job dependents

local outcomes, absent = {}, were_results_evicted() and '!' or '-'
for i = 3, #ARGV do
  if budget <= 0 then break end
  local is_met = redis.call('SISMEMBER', met_key(ARGV[2]), ARGV[i]) == 1
  outcomes[i - 2] = is_met and (redis.call('HGET', RESULTS, ARGV[i]) or absent)
  spend(#(outcomes[i - 2] or ''))
end
return outcomes
