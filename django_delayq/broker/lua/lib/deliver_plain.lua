-- Applies the step of lib/plain_step.lua if all is plainly well, and otherwise leaves its section
-- with nothing changed. It defines no function, since Redis would create that on every call.
-- test_plain_jobs.py checks that it stores the same as lib/deliver.lua.
-- Uses: plain_step queue once add_one events loss_check

-- The sender's read is fresh, and any checkpoint in it is one that Redis expects.
local read_at, checkpoint_epoch, position =
  string.match(ARGV[2], '^([0-9]+) ([^ ]+) ([^ ]+) [0-9]+ %-$')
local age = now_micros - (tonumber(read_at) or 0)
local is_expected = (checkpoint_epoch == epoch or checkpoint_epoch == '-') and position == stored
  or checkpoint_epoch == epoch and position == offered
  or checkpoint_epoch == '-' and position == '-'
if not is_expected or age > FRESH_MILLIS * 1000
  or age > now_micros - (tonumber(trust_reads_from) or now_micros) then
  return nil
end

-- No key was evicted lately. A row's token starts with its millisecond.
if not sealed or damaged or (tonumber(void_before) or 0) > now_micros or unrecorded_before
  and (tonumber(string.sub(step_name, 1, 9), 32) or 0) <= tonumber(unrecorded_before) then
  return nil
end

-- Every seal is in place, and Redis knows nothing of the key, the job or the row.
local token, holder = string.sub(ARGV[5], 1, 20), job_task .. ' ' .. job_key
local holders = redis.call('HMGET', HOLDERS, SEAL, holder)
if not holders[1] or holders[2] then return nil end
local jobs = redis.call('HMGET', JOBS, SEAL, token)
local listed = redis.call('ZMSCORE', DELIVERIES, SEAL, step_name)
local receipt_key = step_receipt_key(step_name)
if not jobs[1] or jobs[2] or not listed[1] or listed[2] or redis.pcall('XPENDING', EVENTS, SEAL).err
  or redis.call('EXISTS', receipt_key, write_receipt_key(step_name), finished_key(token)) > 0 then
  return nil
end

local level = job_extras ~= '' and tonumber(string.sub(job_extras, -2, -2))
  or audit_level == 'all' and 2 or audit_level == 'failures' and 1 or 0
local extra = (job_extras ~= '' or audited and level ~= 2) and level or nil
local extras = job_key ~= '' and cjson.encode({ key = job_key, audit = extra })
  or extra and string.format('{"audit":%d}', extra) or ''
if job_key ~= '' then redis.call('HSET', HOLDERS, holder, token) end
local text = add_one(ARGV[5], due_time(job_when), job_lane, job_keep, job_task, extras)
if level == 2 then
  event_field = 'k'
  append_event('enqueued', '-', '- -', token, text)
end

new_receipt = string.format('%d ', now_micros)
redis.call('SET', receipt_key, new_receipt)
list_delivery(step_name, LISTED_MILLIS)
append('d', step_entry)
