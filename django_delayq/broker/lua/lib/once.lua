-- Makes a write safe to resend after a lost reply.

local RECEIPT_MILLIS = 120000

-- Runs `write`, which returns text, unless this sender's write with this number has run before.
-- Returns that text, and whether it is a repeat. A write that arrives after a later one from
-- the same sender was given up on, and is dropped.
local function once(write)
  local key = BASE .. 'receipt:' .. sender
  local last, reply = string.match(redis.call('GET', key) or '', '^(%d+) (.*)$')
  if last and tonumber(last) >= tonumber(number) then
    return last == number and reply or '', true
  end
  reply = write()
  redis.call('SET', key, number .. ' ' .. reply, 'PX', RECEIPT_MILLIS)
  return reply, false
end
