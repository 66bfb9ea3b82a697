#!lua flags=no-writes
-- A page of the jobs in a zset. The cursor is a score and a member, so that jobs which come or
-- go between pages shift nothing.
--
-- ARGV[2]     "dead", "running", "waiting" or "scheduled:<lane>"
-- ARGV[3, 4]  the score and the member after which the page starts
-- ARGV[5]     the highest score to include
-- Returns     { the next cursor's score, its member, a job, ... }, or { } after the last page
--
-- Uses: queue job

local PAGE = 100
local zset, after_score, after_member = BASE .. ARGV[2], ARGV[3], ARGV[4]

-- Lua's own `<` follows the server's locale, while Redis orders members by their bytes.
local function sorts_after(member, other)
  for i = 1, math.min(#member, #other) do
    local difference = string.byte(member, i) - string.byte(other, i)
    if difference ~= 0 then return difference > 0 end
  end
  return #member > #other
end

local low = redis.call('ZCOUNT', zset, '-inf', '(' .. after_score)
local high = redis.call('ZCOUNT', zset, '-inf', after_score)
while low < high do
  local middle = math.floor((low + high) / 2)
  if sorts_after(redis.call('ZRANGE', zset, middle, middle)[1], after_member) then
    high = middle
  else
    low = middle + 1
  end
end

local stop = math.min(low + PAGE, redis.call('ZCOUNT', zset, '-inf', ARGV[5]))
if stop <= low then return {} end

local page = { '', '' }
local members = redis.call('ZRANGE', zset, low, stop - 1, 'WITHSCORES')
for i = 1, #members, 2 do
  if budget <= 0 then break end
  page[1], page[2] = members[i + 1], members[i]
  local token = string.match(members[i], '%S*$')
  local job = load(token) or (zset == DEAD and salvage(token, token))
  if job then page[#page + 1] = wire(job) end
end
return page
