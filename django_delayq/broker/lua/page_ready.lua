#!lua flags=no-writes
-- Reads a page of the jobs in a lane's ready list.
--
-- ARGV[2]  the lane
-- ARGV[3]  the position at which the page starts, counting every entry the list ever had
-- ARGV[4]  what a search looks for, as in lib/prefilter.lua
-- Returns  { 1 if there is more or else 0, { a due time, the next position, its job or nothing },
--            ... }. The last entry examined is always included.
-- Uses: queue pages prefilter

local lane = ARGV[2]
local popped = tonumber(redis.call('HGET', META, 'popped:' .. lane)) or 0
local start = math.max(0, ARGV[3] - popped)
set_prefilter(ARGV[4])

local entries = redis.call('LRANGE', ready_key(lane), start, start + PAGE - 1)
local page = { #entries > 0 and 1 or 0 }
for i, entry in ipairs(entries) do
  local token, due = string.match(entry, ENTRY)
  local job = may_match(token or entry) and load(token or entry)
  job = job and job.state == 'ready' and ready_entry(job) == entry and job
  local is_last = budget <= 0 or i == #entries
  if job or is_last then
    page[#page + 1] = { due or '0', popped + start + i, job and wire(job) or '' }
  end
  if is_last then break end
end
return page
