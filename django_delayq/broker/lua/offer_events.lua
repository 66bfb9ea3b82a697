#!lua flags=allow-oom
-- Trims the audit events that the database's checkpoint covers, and offers the next batch to store.
-- The lock only avoids duplicate work: the database accepts each batch once.
--
-- ARGV[2]     a name for the caller. With no further argument, the script only releases its lock.
-- ARGV[3, 4]  the checkpoint's epoch and position
-- ARGV[5]     its mark, which Redis keeps only to tell where a later loss of writes began
-- ARGV[6]     about how many entries a new batch may have. Each kilobyte counts as one more.
-- Returns     { "batch", the last entry's id, { an event, ... }, { a delivery, ... }, condition },
--             { "empty", condition }, { "busy" } if another caller has the lock, or what
--             check_loss.lua returns, with "database_behind" if Redis saw a later checkpoint.
--             lib/seals.lua describes the condition.
-- Uses: queue loss_check seals

local LOCK, LOCK_MILLIS = BASE .. 'auditor', 3000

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
if holder and holder ~= ARGV[2] then return { 'busy' } end
redis.call('SET', LOCK, ARGV[2], 'PX', LOCK_MILLIS)

budget = tonumber(ARGV[6])
local events, deliveries, names, last, field = {}, {}, {}, nil, nil
-- The same batch is offered until it is stored. A batch never splits a delivery from its events.
while offered or budget > 0 or field == 'k' do
  local count = (offered or budget > 0) and 20 or 1
  local entries =
    redis.call('XRANGE', EVENTS, last and '(' .. last or '-', offered or '+', 'COUNT', count)
  if #entries == 0 then break end
  for _, entry in ipairs(entries) do
    local text = entry[2][2]
    last, field = entry[1], entry[2][1]
    if field == 'd' then
      deliveries[#deliveries + 1], names[#names + 1] = text, string.match(text, '^%S*')
    else
      events[#events + 1] = text
    end
    spend(#text)
  end
end
if not offered then
  redis.call('HSET', META, 'offered', last, 'offered_names', table.concat(names, ' '))
end
return { 'batch', offered or last, events, deliveries, condition() }
