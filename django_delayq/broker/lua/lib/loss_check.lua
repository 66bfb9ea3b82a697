-- Whether Redis still has every write that the database has heard of.
--
-- Events go to the database in batches. META has the id that ends the batch on offer, and the one
-- that ended the last batch known to be stored. The database's checkpoint can only be one of the
-- two, or older. If it is anything else, Redis has gone back in time. `upset` is the microsecond
-- before which no sender's reading of the database can be trusted.

local fields = redis.call('HMGET', META, 'offered', 'mark', 'upset', 'disputed', 'sealed',
  'damaged', 'void_before', 'replays_before', 'checked', 'stored_at', 'asked')
offered, stored_mark, upset, disputed, sealed, damaged, void_before = unpack(fields)
replays_before, checked, stored_at, asked = unpack(fields, 8)

local function is_after(id, other)
  local millis, sequence = string.match(id, '(%d+)-(%d+)')
  local other_millis, other_sequence = string.match(other, '(%d+)-(%d+)')
  if millis ~= other_millis then return tonumber(millis) > tonumber(other_millis) end
  return tonumber(sequence) > tonumber(other_sequence)
end

-- "sound", "behind" (the last writes are lost) or "foreign" (all of them are).
function compare_with(checkpoint_epoch, position)
  if checkpoint_epoch ~= epoch then return 'foreign' end
  return (position == offered or not is_after(position, stored)) and 'sound' or 'behind'
end

-- Whether Redis has seen the database further on than this checkpoint. The marks tell across epochs.
function is_outdated(checkpoint_epoch, position, mark)
  if checkpoint_epoch == epoch or checkpoint_epoch == '-' then return is_after(stored, position) end
  return tonumber(mark) < (tonumber(stored_mark) or 0)
end

function loss_reply(status)
  return { status, epoch or '', stored, stored_mark or '0' }
end

-- Holds "<microsecond> <reply>" from a delivery until a while after its row is deleted.
function delivered_key(name) return BASE .. 'delivered:' .. name end

function is_void(receipt)
  return void_before and tonumber(string.match(receipt, '^%d+')) < tonumber(void_before)
end

-- Redis can evict a receipt unnoticed. So DELIVERIES, which has a seal, lists each name too, by the
-- millisecond until which it is needed.
function list_delivery(name, millis, only)
  redis.call('ZADD', DELIVERIES, only or 'CH', string.format('%d', now + millis), name)
end

-- What a sender read longer ago than this may be a row whose receipt is gone.
FRESH_MILLIS = 30000
