-- Checks that Redis still has every write that the database has recorded.
--
-- Events go to the database in batches. In META, `offered` ends the batch being stored, and
-- `stored` the last one known to be stored. The database's checkpoint must be one of the two, or
-- older, or Redis has lost writes. Database reads are trusted from the microsecond in `upset` on.

local fields = redis.call('HMGET', META, 'offered', 'mark', 'upset', 'disputed', 'sealed',
  'damaged', 'void_before', 'replays_before', 'checked', 'stored_at', 'asked', 'unrecorded')
offered, stored_mark, trust_reads_from, disputed, sealed, damaged, void_before = unpack(fields)
repeats_before, checked, stored_at, asked, unrecorded_before = unpack(fields, 8)

local function is_after(id, other)
  if id == other then return false end
  local millis, sequence = string.match(id, '(%d+)-(%d+)')
  local other_millis, other_sequence = string.match(other, '(%d+)-(%d+)')
  if millis ~= other_millis then return tonumber(millis) > tonumber(other_millis) end
  return tonumber(sequence) > tonumber(other_sequence)
end

-- Returns a value of Python's SyncStatus.
function compare_with(checkpoint_epoch, position)
  if checkpoint_epoch ~= epoch then return 'total_loss' end
  return (position == offered or not is_after(position, stored)) and 'in_sync' or 'partial_loss'
end

-- Whether Redis has seen a later checkpoint than this. Marks, the database's counters, span epochs.
function is_outdated(checkpoint_epoch, position, mark)
  if checkpoint_epoch == epoch or checkpoint_epoch == '-' then return is_after(stored, position) end
  return tonumber(mark) < (tonumber(stored_mark) or 0)
end

function loss_reply(status)
  return { status, epoch or '', stored, stored_mark or '0' }
end

-- A delivered step's receipt, "<microsecond> <reply>", kept until a while after its row is deleted.
function step_receipt_key(name) return BASE .. 'delivered:' .. name end

function is_void(receipt)
  return void_before and tonumber(string.match(receipt, '^%d+')) < tonumber(void_before)
end

-- Redis can evict a receipt unnoticed. So DELIVERIES, which has a seal, lists each name too, by the
-- millisecond until which it is needed.
function list_delivery(name, millis, only)
  redis.call('ZADD', DELIVERIES, only or 'CH', string.format('%d', now + millis), name)
end

-- A name stays in DELIVERIES this long, unless the audit writer expires it. Older releases do not.
LISTED_MILLIS = 7 * 24 * 3600 * 1000

-- An older read is refused, since it may include a row whose receipt has expired.
FRESH_MILLIS = 30000

-- Returns why the sender's read of the database cannot be trusted, as a SyncStatus, or nil.
-- ../deliver.lua describes the `snapshot`, which is its ARGV[2].
function find_refusal(snapshot)
  if damaged then return 'partial_loss' end -- A key was evicted. See lib/seals.lua.
  local read_at, checkpoint_epoch, position, mark, accepted =
    string.match(snapshot, '^([0-9]+) ([^ ]+) ([^ ]+) ([0-9]+) ([^ ]+)$')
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
