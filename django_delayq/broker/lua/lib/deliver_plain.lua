-- A shortcut for the usual delivery: one new job, with no extra but `audit`, whose key is free if
-- it has one. It ends the script before Redis sets up the pieces that follow. In any other case it
-- leaves the step to lib/deliver.lua. test_plain_jobs.py checks that both ways store the same.
-- Uses: once add_plain steps

local STEP = '^enqueue 2 10 %- 0 (([^ ]+).*)'
local OPTIONS = '^([^ ]+) ([^ ]+) ([^ ]+) [a-z]+ ([^ \n]+)\n([^\n]*)\n (.*)'

-- Whether every seal is in place, and Redis knows nothing of the row, its job or its key.
local function is_all_new(name, token, holder)
  local jobs = redis.call('HMGET', JOBS, SEAL, token)
  local holders = redis.call('HMGET', HOLDERS, SEAL, holder)
  if not jobs[1] or jobs[2] or not holders[1] or holders[2] then return false end
  local listed = redis.call('ZMSCORE', DELIVERIES, SEAL, name)
  return listed[1] and not listed[2] and not redis.pcall('XPENDING', EVENTS, SEAL).err
    and redis.call('EXISTS', step_receipt_key(name), write_receipt_key(name), finished_key(token))
    == 0
end

local function deliver_plain()
  local entry, name = string.match(ARGV[3], STEP)
  if not entry then return end
  local when, lane, keep, task, key, asked = string.match(ARGV[4], OPTIONS)
  local level = when and asked ~= '' and tonumber(string.match(asked, '^{"audit": ([012])}$'))
  if not (level or asked == '') then return end
  if unrecorded_before and predates(name, unrecorded_before) then return end
  local token, holder = string.sub(ARGV[5], 1, 20), task .. ' ' .. key
  if find_refusal() or not is_all_new(name, token, holder) then return end

  open_epoch()
  event_field = 'k'
  level = audit_extra(level)
  local extras = level and string.format('{"audit":%d}', level) or ''
  if key ~= '' then
    extras = cjson.encode({ key = key, audit = level })
    redis.call('HSET', HOLDERS, holder, token)
  end
  add_plain(5, when, lane, keep, task, extras, level)
  local receipt = receipt_stamp()
  end_step(name, entry, receipt)
  return { now_micros, 'done', epoch, '+' .. receipt }
end

local shortcut = #ARGV == 5 and epoch and sealed and deliver_plain()
if shortcut then return shortcut end
