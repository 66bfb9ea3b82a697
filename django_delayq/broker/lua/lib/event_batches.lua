-- Reads a batch of the audit stream. lib/events.lua describes the entries.

-- A job is enqueued once and succeeds once, but one job's retries could fill a batch. Their events
-- must stay below the VERSION_JUMPS of lib/states.lua, which the first release has too.
local MAX_REPEATABLE = 900

-- Reads the entries after the id `after`, or from the start: up to the id `ending` if there is one,
-- or else about `size` of them, where each kilobyte counts as one more. A batch never splits a
-- delivery from its events.
--
-- Returns { the last entry's id, { an event, ... }, { a delivery, ... }, 1 if the batch has reached
-- that size or else 0 }, and the last entry's text.
function read_batch(after, ending, size)
  local events, deliveries, last, field, text = {}, {}, after, nil, nil
  local repeatable = 0
  while ending or size > 0 or field == 'k' do
    local count = (ending or size > 0) and 20 or 1
    local entries =
      redis.call('XRANGE', EVENTS, last and '(' .. last or '-', ending or '+', 'COUNT', count)
    if #entries == 0 then break end
    for i = 1, #entries do
      local pair = entries[i][2]
      field, text = pair[1], pair[2]
      local list = field == 'd' and deliveries or events
      list[#list + 1] = text
      size = size - 1 - #text / 1024
      local kind = field ~= 'd' and string.sub(text, 1, 9)
      if kind and kind ~= 'enqueued ' and kind ~= 'succeeded' then repeatable = repeatable + 1 end
    end
    if repeatable >= MAX_REPEATABLE then size = 0 end
    last = entries[#entries][1]
  end
  return { ending or last, events, deliveries, size > 0 and 0 or 1 }, text
end
