-- What every delivery does before and after its steps. ../deliver.lua describes the arguments.
-- Uses: loss_check events

-- A name stays in DELIVERIES this long, unless the audit writer expires it. Older releases do not.
local LISTED_MILLIS = 7 * 24 * 3600 * 1000

-- Returns why the sender's read of the database cannot be trusted, as a SyncStatus, or nil.
function find_refusal()
  if damaged then return 'partial_loss' end -- A key was evicted. See lib/seals.lua.
  local read_at, checkpoint_epoch, position, mark, accepted =
    string.match(ARGV[2], '^([0-9]+) ([^ ]+) ([^ ]+) ([0-9]+) ([^ ]+)$')
  read_at = tonumber(read_at)
  -- Refuse a read from before the last loss. A time in the future is another server's: ignore it.
  local earliest = tonumber(trust_reads_from) or now_micros
  if read_at < earliest and earliest <= now_micros then return 'stale_read' end
  if now_micros - read_at > FRESH_MILLIS * 1000 then return 'stale_read' end
  local read_since_last_batch = position ~= '-' and read_at > (tonumber(stored_at) or 0)
  if read_since_last_batch and is_outdated(checkpoint_epoch, position, mark) then
    wake('audit')
    return 'database_behind'
  end
  if accepted ~= '-' and accepted ~= epoch then return 'total_loss' end
  local status = checkpoint_epoch == '-' and 'in_sync' or compare_with(checkpoint_epoch, position)
  if status == 'in_sync' then return nil end
  wake('audit')
  if status == 'partial_loss' or accepted == '-' then return status end
end

-- Whether a row is from before `time`, by the time in its token.
function predates(name, time)
  return (tonumber(string.sub(name, 1, 9), 32) or math.huge) <= tonumber(time)
end

-- How a new receipt starts. It must not be void, even if `void_before` is another server's time.
function receipt_stamp()
  return string.format('%d ', math.max(now_micros, tonumber(void_before) or 0))
end

function end_step(name, entry, receipt)
  redis.call('SET', step_receipt_key(name), receipt)
  list_delivery(name, LISTED_MILLIS)
  append('d', entry)
end
