-- Makes a direct write, one that bypasses the outbox, safe to resend after a lost reply.

-- A day, since an outbox row that replaces the write may be sent much later. It is a string because
-- Redis is slow to convert numbers.
RECEIPT_MILLIS = '86400000'

function write_receipt_key(name) return BASE .. 'receipt:' .. name end

-- Runs `change` and keeps its reply in a receipt, unless the client's write with this number has
-- run before. Returns the reply, and whether this is a repeat. A write that arrives after a later
-- one from the same client was abandoned, and is dropped.
function once_as(name, count, change)
  local receipt = write_receipt_key(name)
  local last, reply = string.match(redis.call('GET', receipt) or '', '^(%d+) (.*)$')
  if last and tonumber(last) >= tonumber(count) then
    -- WAIT only counts on a connection that has written something, so the repeat writes too.
    redis.call('PEXPIRE', receipt, RECEIPT_MILLIS)
    return last == count and reply or '', true
  end
  reply = change()
  redis.call('SET', receipt, count .. ' ' .. reply, 'PX', RECEIPT_MILLIS)
  return reply, false
end

function once(change) return once_as(client, number, change) end
