-- Finds a listing's place in a zset. A cursor is a score and a member, so that jobs which come or
-- go between pages shift nothing.
-- Uses: job

PAGE = 100

-- Lua's own `<` follows the server's locale, while Redis orders members by their bytes.
local function sorts_after(member, other)
  for i = 1, math.min(#member, #other) do
    local difference = string.byte(member, i) - string.byte(other, i)
    if difference ~= 0 then return difference > 0 end
  end
  return #member > #other
end

-- The rank of the first entry after the cursor.
function rank_after(zset, score, member)
  local low = redis.call('ZCOUNT', zset, '-inf', '(' .. score)
  local high = redis.call('ZCOUNT', zset, '-inf', score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if sorts_after(redis.call('ZRANGE', zset, middle, middle)[1], member) then
      high = middle
    else
      low = middle + 1
    end
  end
  return low
end

-- A dead letter whose job is gone must still be listed, or nobody could discard it.
function load_member(zset, member)
  local token = string.match(member, '%S*$')
  return load(token) or (string.sub(zset, 1, #DEAD) == DEAD and as_malformed(token, token))
end
