#!lua
-- Applies outbox rows, and restores of lost jobs. Each is a step, which leaves a receipt and is
-- skipped if it has one. Steps that must stay in order form a chain. No claim can come between two.
--
-- ARGV[2]    what the sender read from the database, "<read at> <checkpoint> <accepted>":
--              read at     a microsecond no later than that read
--              checkpoint  "<epoch> <position> <mark>"; "- 0-0 0" if none; "- - 0" if not read
--              accepted    the epoch after a total loss, if the steps restore their jobs; or "-"
-- ARGV[3..]  for each step "<verb> <count> <starts><goes on> <client> <number> <name>
--            <location>", and then the verb's <count> arguments:
--              verb     enqueue, cancel, reschedule, replay or discard, as the script of that name;
--                       restore (lib/restore.lua); or expect, which stops its chain if the named
--                       receipt is missing
--              starts   1 if the step starts a chain; <goes on> is 1 if a later script continues it
--              client   with <number>, the unanswered direct write that the step replaces, or "- 0"
--              name     for a row, its token. <location> tells the audit writer where to delete it.
-- Returns    { now in microseconds, "done" or why nothing was applied (see Python's SyncStatus),
--              the epoch, and if done each step's receipt: after "+" if new, nil if it must wait }
-- Events     those of the verbs; after each step, a `d` entry, "<name> <location>"
-- Uses: meta

-- The commonest delivery adds one plain job, whose key is free if it has one. In any doubt, this
-- section changes nothing. test_plain_jobs.py checks that it stores the same as the next one.
-- Uses: plain_step queue once add_one events loss_check
if not sealed or find_refusal(ARGV[2]) or (tonumber(void_before) or 0) > now_micros
  or unrecorded_before and predates(step_name, unrecorded_before) then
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

local level = audit_extra(tonumber(string.sub(job_extras, -2, -2)))
local extras = job_key ~= '' and cjson.encode({ key = job_key, audit = level })
  or level and string.format('{"audit":%d}', level) or ''
if job_key ~= '' then redis.call('HSET', HOLDERS, holder, token) end
local text = add_one(ARGV[5], due_time(job_when), job_lane, job_keep, job_task, extras)
event_field = 'k'
if (level or usual_level()) == 2 then append_event('enqueued', '-', '- -', token, text) end

local receipt = string.format('%d ', now_micros)
redis.call('SET', receipt_key, receipt)
list_delivery(step_name, LISTED_MILLIS)
append('d', step_entry)
return { now_micros, 'done', epoch, '+' .. receipt }

-- Uses: queue once states enqueue change restore loss_check seals deliver
return deliver(true)
