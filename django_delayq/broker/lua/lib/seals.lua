-- Notices that Redis has evicted a key whose loss nothing else would show.
--
-- Each such key carries a seal, which keeps it from ever being deleted as empty, and which a key
-- that is made anew lacks: a field in `jobs` and `keys`, a member in `deliveries`, and a consumer
-- group on `events`. In META, `sealed` says that they should be there, and `damaged` names what has
-- been found missing, until rebuild.lua is done. A receipt from before `void_before` does not count.
--
-- Uses: loss_check

-- Returns the names of the keys that lacked their seal, and whether any had it.
local function seal_all()
  local lacking, any = {}, false
  local function report(name, was_sealed)
    if was_sealed then any = true else lacking[#lacking + 1] = name end
  end
  report('jobs', redis.call('HSETNX', JOBS, SEAL, '') == 0)
  report('keys', redis.call('HSETNX', HOLDERS, SEAL, '') == 0)
  report('deliveries', redis.call('ZADD', DELIVERIES, 'NX', '+inf', SEAL) == 0)
  -- A server without consumer groups fails at both, and its stream goes unsealed.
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

-- Claims then wait at the gate, and deliveries are refused, until a worker has repaired the queue.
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

-- Two commands that show nearly any change to the queue, such as the eviction of one of these keys.
function key_summary(names)
  local keys = {}
  for i, name in ipairs(names) do keys[i] = BASE .. name end
  return string.format(
    '%s %d %d', stored, redis.call('HLEN', JOBS), redis.call('EXISTS', unpack(keys)))
end

-- "damaged"; "unchanged" since check_damage.lua last ran; or "changed".
function condition()
  if damaged then return 'damaged' end
  local was, names = string.match(checked or '', '^([^\n]+)\n(.+)$')
  return was and was == key_summary(cjson.decode(names)) and 'unchanged' or 'changed'
end

-- For a change that cannot wait in the outbox, and would miss its job.
function damage_error()
  if sealed then check_seals() end
  return damaged and redis.error_reply('DAMAGED ' .. damaged)
end
