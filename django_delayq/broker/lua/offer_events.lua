#!lua flags=allow-oom
-- Trims the audit events that the database's checkpoint covers, and offers the next batch to store.
-- The lock only avoids duplicate work: the database accepts each batch once.
--
-- ARGV[2]     a name for the caller. With no further argument, the script only releases its lock.
-- ARGV[3, 4]  the checkpoint's epoch and position
-- ARGV[5]     its mark, which Redis keeps only to tell where a later loss of writes began
-- ARGV[6]     the size of a new batch. lib/event_batches.lua describes that and the batch.
-- ARGV[7]     the proof of a batch from preview_events.lua, or nothing. Its deliveries follow.
-- Returns     { "batch", the batch or "previewed", condition },
--             { "empty", condition }, { "busy" } if another caller has the lock, or what
--             check_loss.lua returns, with "database_behind" if Redis saw a later checkpoint.
--             lib/seals.lua describes the condition.
-- Uses: queue loss_check seals event_batches

local LOCK, LOCK_MILLIS = BASE .. 'auditor', 3000
-- The holder keeps the lock while it pauses between batches, but for no longer than this.
local PAUSE_MILLIS = 300

if not ARGV[3] then
  return redis.call('GET', LOCK) == ARGV[2] and redis.call('DEL', LOCK)
end

open_epoch()
local position = ARGV[4]
-- The caller has just read its database, which answers an "ask" of manage_ownership.lua.
if asked then redis.call('HDEL', META, 'asked') end
if is_outdated(ARGV[3], position, ARGV[5]) then return loss_reply('database_behind') end
local status = compare_with(ARGV[3], position)
-- Redis refuses a sender's read from before the database knew of a loss. So `upset` is reset when
-- the loss is seen, and again when the checkpoint first shows that the loss is recorded.
if status ~= 'in_sync' or disputed and redis.call('HDEL', META, 'disputed') == 1 then
  redis.call('HSET', META, 'upset', string.format('%d', now_micros))
end
if status ~= 'in_sync' then
  local is_new = redis.call('HSET', META, 'disputed', 1) == 1
  if is_new and status == 'partial_loss' then begin_term() end
  if is_new and ARGV[3] ~= '-' then record_loss() end
  return loss_reply(status)
end

local is_stored = position == offered
if is_stored then
  local millis, sequence = string.match(position, '(%d+)-(%d+)')
  redis.call('XTRIM', EVENTS, 'MINID', string.format('%s-%d', millis, sequence + 1))
  local names = words(redis.call('HGET', META, 'offered_names') or '')
  for _, name in ipairs(names) do
    redis.call('PEXPIRE', step_receipt_key(name), 2 * FRESH_MILLIS)
    list_delivery(name, 2 * FRESH_MILLIS, 'XX')
  end
  if names[1] then redis.call('HSET', META, 'last_row', names[#names]) end
  redis.call('HSET', META, 'stored', position, 'mark', ARGV[5],
    'stored_at', string.format('%d', now_micros))
  redis.call('HDEL', META, 'offered', 'offered_names')
  stored, offered = position, nil
elseif tonumber(ARGV[5]) < (tonumber(stored_mark) or 0) then
  -- A database that was restored from a backup uses the later marks again.
  redis.call('HSET', META, 'mark', ARGV[5])
end

local old = redis.call('ZCOUNT', DELIVERIES, '-inf', now)
if old > 0 then redis.call('ZREMRANGEBYRANK', DELIVERIES, 0, math.min(old, 10 * BUDGET) - 1) end

if not offered and redis.call('XLEN', EVENTS) == 0 then
  if is_stored then redis.call('DEL', LOCK) end
  return { 'empty', condition() }
end
local holder = redis.call('GET', LOCK)
if holder and holder ~= ARGV[2]
  and (offered or redis.call('PTTL', LOCK) > LOCK_MILLIS - PAUSE_MILLIS) then
  return { 'busy' }
end
redis.call('SET', LOCK, ARGV[2], 'PX', LOCK_MILLIS)

local function offer(last, deliveries, first)
  local names = {}
  for i = first, #deliveries do names[#names + 1] = string.match(deliveries[i], '^%S*') end
  redis.call('HSET', META, 'offered', last, 'offered_names', table.concat(names, ' '))
end

-- A preview may be from before a failover. A stream only ever loses its end or all of itself, so
-- if the preview's last entry is still there, then so are the others.
if is_stored and ARGV[7] then
  local after, last, digest = unpack(words(ARGV[7]))
  local entry = after == position and redis.call('XRANGE', EVENTS, last, last)[1]
  if entry and redis.sha1hex(entry[2][2]) == digest then
    offer(last, ARGV, 8)
    return { 'batch', 'previewed', condition() }
  end
end

-- The same batch is offered until it is stored.
local batch = read_batch(nil, offered, tonumber(ARGV[6]))
if not offered then offer(batch[1], batch[3], 1) end
return { 'batch', batch, condition() }
