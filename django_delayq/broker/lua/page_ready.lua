#!lua flags=no-writes
-- A page of the jobs in a lane's ready list.
--
-- ARGV[2]  the lane
-- ARGV[3]  the position at which the page starts, counting every entry the list ever had
-- Returns  { the next position, a job, ... }, or { } after the last page
--
-- Uses: queue job

local PAGE = 100
local lane = ARGV[2]
local popped = tonumber(redis.call('HGET', META, 'popped:' .. lane)) or 0
local start = math.max(0, ARGV[3] - popped)

local entries = redis.call('LRANGE', ready_key(lane), start, start + PAGE - 1)
if #entries == 0 then return {} end

local page = { popped + start }
for _, entry in ipairs(entries) do
  if budget <= 0 then break end
  page[1] = page[1] + 1
  local job = load(string.match(entry, ENTRY) or entry)
  if job and job.state == 'ready' and ready_entry(job) == entry then page[#page + 1] = wire(job) end
end
return page
