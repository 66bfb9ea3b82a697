-- Detects the eviction of keys whose loss nothing else would show.
--
-- Each such key has a seal, a dummy entry that keeps it from being deleted as empty and that a
-- recreated key lacks: a field in `jobs` and `keys`, a member in `deliveries`, and a consumer group
-- on `events`. In META, `sealed` says that the seals should exist, and `damaged` lists what is
-- missing until rebuild.lua is done. A receipt from before `void_before` does not count.
-- Uses: loss_check

-- Adds the seals. Returns the names of the keys that lacked theirs, and whether any key had one.
local function seal_all()
  local lacking, any = {}, false
  local function report(name, was_sealed)
    if was_sealed then any = true else lacking[#lacking + 1] = name end
  end
  report('jobs', redis.call('HSETNX', JOBS, SEAL, '') == 0)
  report('keys', redis.call('HSETNX', HOLDERS, SEAL, '') == 0)
  report('deliveries', redis.call('ZADD', DELIVERIES, 'NX', '+inf', SEAL) == 0)
  -- On a server without consumer groups both commands fail, and the stream stays unsealed.
  if not redis.pcall('XPENDING', EVENTS, SEAL).err then
    report('events', true)
  else
    local reply = redis.pcall('XGROUP', 'CREATE', EVENTS, SEAL, '$', 'MKSTREAM')
    if not reply.err then report('events', false) end
  end
  return lacking, any
end

function void_receipts()
  void_before = string.format('%d', now_micros)
  redis.call('HSET', META, 'void_before', void_before)
  redis.call('UNLINK', DELIVERIES)
  redis.call('ZADD', DELIVERIES, '+inf', SEAL)
end

function has_lost(name) return string.find(' ' .. (damaged or '') .. ' ', ' ' .. name .. ' ') end

-- Marks the queue as damaged, which stops claims and deliveries until a worker has repaired it.
function record_damage(names)
  for _, name in ipairs(names) do
    if not has_lost(name) then damaged = damaged and damaged .. ' ' .. name or name end
  end
  redis.call('HSET', META, 'damaged', damaged)
  redis.call('HDEL', META, 'rebuild')
  begin_term()
  wake('audit')
end

function check_seals()
  -- Without a stream, nothing was delivered in this epoch, and any receipt is left from another.
  local is_new = not sealed and redis.call('EXISTS', EVENTS) == 0
  local lacking, any = seal_all()
  if is_new then void_receipts() end
  if not sealed then
    redis.call('HSET', META, 'sealed', 1)
    if any then table.insert(lacking, 1, 'meta') else lacking = {} end
    sealed = true
  end
  if lacking[1] then record_damage(lacking) end
end

-- A cheap summary that nearly any change to the queue alters, such as the eviction of these keys.
function key_summary(names)
  local keys = {}
  for i, name in ipairs(names) do keys[i] = BASE .. name end
  return string.format(
    '%s %d %d', stored, redis.call('HLEN', JOBS), redis.call('EXISTS', unpack(keys)))
end

-- Returns "damaged", or whether the queue is "changed" or "unchanged" since check_damage.lua ran.
function condition()
  if damaged then return 'damaged' end
  local was, names = string.match(checked or '', '^([^\n]+)\n(.+)$')
  return was and was == key_summary(cjson.decode(names)) and 'unchanged' or 'changed'
end

-- Refuses a direct cancel or reschedule on a damaged queue, where it could miss its job.
function damage_error()
  if sealed then check_seals() end
  return damaged and redis.error_reply('DAMAGED ' .. damaged)
end
