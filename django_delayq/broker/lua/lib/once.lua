-- Makes a write safe to resend after a lost reply.

-- Long, since an outbox row that stands in for the write may be sent much later.
-- A day. Redis is slow to turn a number into an argument.
local RECEIPT_MILLIS = '86400000'

function receipt_key(name) return BASE .. 'receipt:' .. name end

-- Runs `change`, which returns text, unless this sender's write with this number has run before.
-- Returns that text, and whether it is a repeat. A write that arrives after a later one from
-- the same sender was given up on, and is dropped.
function once_as(name, count, change)
  local receipt = receipt_key(name)
  local last, reply = string.match(redis.call('GET', receipt) or '', '^(%d+) (.*)$')
  if last and tonumber(last) >= tonumber(count) then
    -- WAIT on the connection that resends counts only if that has written something too.
    redis.call('PEXPIRE', receipt, RECEIPT_MILLIS)
    return last == count and reply or '', true
  end
  reply = change()
  redis.call('SET', receipt, count .. ' ' .. reply, 'PX', RECEIPT_MILLIS)
  return reply, false
end

function once(change) return once_as(sender, number, change) end
