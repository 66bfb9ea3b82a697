-- Every lane in use, for counting and listing.

function all_lanes()
  local lanes = {}
  for _, index in ipairs({ LANES, limiters_key(true), limiters_key(false) }) do
    for _, lane in ipairs(redis.call('ZRANGE', index, 0, -1)) do lanes[#lanes + 1] = lane end
  end
  return lanes
end
