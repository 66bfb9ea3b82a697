#!lua flags=no-writes
-- Reads a page of the jobs in a zset.
--
-- ARGV[2]     "dead", "dead:<task> <error>", "running", "waiting", "locked", "asleep" or
--             "scheduled:<lane>"
-- ARGV[3, 4]  the score and the member past which the page starts
-- ARGV[5]     the score at which the listing ends. If it is below the start, the order is reversed.
-- ARGV[6]     what a search looks for, as in lib/prefilter.lua
-- Returns     { 1 if there is more or else 0, { a score, its member, its job or nothing }, ... }.
--             The last entry examined is always included.
-- Uses: queue pages prefilter

local zset, score, member, last = BASE .. ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local size = ARGV[6] == '' and PAGE or BUDGET
set_prefilter(ARGV[6])

local start, members, left = rank_after(zset, score, member), {}, 0
if tonumber(last) >= tonumber(score) then
  left = redis.call('ZCOUNT', zset, '-inf', last) - start
  if left > 0 then
    members = redis.call('ZRANGE', zset, start, start + math.min(size, left) - 1, 'WITHSCORES')
  end
else
  if tonumber(redis.call('ZSCORE', zset, member)) == tonumber(score) then start = start - 1 end
  left = start - redis.call('ZCOUNT', zset, '-inf', '(' .. last)
  if left > 0 then
    local from = redis.call('ZCARD', zset) - start
    members = redis.call('ZRANGE', zset, from, from + math.min(size, left) - 1, 'REV', 'WITHSCORES')
  end
end

local page = { 0 }
for i = 1, #members, 2 do
  local job = may_match(string.match(members[i], '%S*$')) and load_member(zset, members[i])
  local is_last = budget <= 0 or i == #members - 1
  if job or is_last then
    page[#page + 1] = { members[i + 1], members[i], job and wire(job) or '' }
  end
  left = left - 1
  if is_last then break end
end
page[1] = left > 0 and 1 or 0
return page
