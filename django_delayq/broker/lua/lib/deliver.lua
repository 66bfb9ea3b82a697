-- Applies a delivery's steps, each once. ../deliver.lua describes the arguments.
-- Uses: dead_letters

local VERBS = {
  enqueue = enqueue, cancel = cancel_target, reschedule = reschedule_target, restore = restore,
  replay = replay, discard = discard,
}

-- The tokens and "<task> <key>" of the jobs that a full Redis had no room for in this call.
local without_room = {}

local function key_waits(names, key)
  for _, name in ipairs(names) do
    if without_room[name .. ' ' .. key] then return true end
  end
  return false
end

-- Whether a step must wait because Redis is full. An enqueue does, unless it replaces a job with
-- its key and so needs no more room. Later steps on the same jobs or key wait with it.
local function waits_for_room(verb, first, last)
  if verb == 'restore' then return false end
  if verb ~= 'enqueue' then
    local names, key = names_and_key(ARGV[first])
    return names and key_waits(names, key) or without_room[ARGV[first]]
  end
  local options = read_options(ARGV[first])
  if options.key then
    local names, key = options.names, options.key
    local rival = not key_waits(names, key) and unstarted_among(holders_by_names(names, key))
    if rival then return false end
    without_room[names[1] .. ' ' .. key] = true
  end
  -- Part of a batch may be in Redis already, and a cancel of those jobs must not wait.
  for i = first + 1, last do without_room[string.sub(ARGV[i], 1, 20)] = not is_known(ARGV[i]) end
  return true
end

-- Whether the row predates an eviction of receipts. If so, Redis may be applying it a second time,
-- and it must not touch a newer job that has taken its key since.
local function may_be_repeat(verb, name)
  return repeats_before and verb ~= 'restore' and predates(name, repeats_before)
end

-- For an enqueue whose events may have been evicted. This delivery deletes the row, so each of its
-- jobs must get a record. The rebuild has recorded those in JOBS. This records the finished ones,
-- and has enqueue() add any of a batch that Redis no longer knows.
local function make_up_for_lost_events(first, last)
  for i = first + 1, last do
    local token = string.sub(ARGV[i], 1, 20)
    local job = not load(token) and load_finished(token)
    if job and not job.malformed then
      if not job.extras.forgotten then job.payload = string.sub(ARGV[i], 21) end
      record_event(job, 'restored', nil, { outcome = job.outcome, timing = '- -' }, true)
    end
  end
  if last > first + 1 then redis.call('SADD', PARTIAL, string.sub(ARGV[first + 1], 1, 20)) end
end

-- For a repeated row: cancels older jobs with its key, which earlier repeats may have revived.
local function take_key_again(job, names)
  if not (job and job.extras.key and (UNSTARTED[job.state] or job.state == 'running')) then return end
  for _, rival in ipairs(rivals_of(job, holders_by_names(names, job.extras.key))) do
    if rival.token < job.token then cancel(rival, id_of(job)) end
  end
end

local function apply(verb, name, write_sender, write_number, first, last, was_applied)
  local function write()
    set_actor(nil)
    local is_repeat = may_be_repeat(verb, name)
    if verb == 'enqueue' and unrecorded_before
      and (was_applied or predates(name, unrecorded_before)) then
      make_up_for_lost_events(first, last)
    end
    if verb == 'enqueue' and was_enqueued(first, last) then
      if is_repeat then
        take_key_again(load(string.sub(ARGV[last], 1, 20)), read_options(ARGV[first]).names)
      end
      return ''
    end
    hide_holders_after(is_repeat and name)
    local reply = VERBS[verb](first, last)
    hide_holders_after(nil)
    return reply
  end
  if was_applied then return write() end
  -- A caller that was unsure of its INSERT has also written directly, with this name as <client>.
  local reply = string.match(redis.call('GET', write_receipt_key(name)) or '', '^%d+ (.*)$')
  if reply then return reply end
  if write_sender == '-' then return write() end
  return (once_as(write_sender, write_number, write))
end

-- Returns the step's receipt, if any, and whether it has a void one, which predates lost writes.
local function find_receipt(name, stamp)
  local receipt = redis.call('GET', step_receipt_key(name))
  if receipt and not is_void(receipt) then return receipt end
  return redis.call('ZSCORE', DELIVERIES, name) and stamp, receipt
end

function deliver(has_room)
  open_epoch()
  check_seals()
  local refusal = find_refusal(ARGV[2])
  if refusal then return { now_micros, refusal, epoch } end

  event_field = 'k'
  -- `void_before` may come from another server's clock, and new receipts must not be void.
  local stamp = string.format('%d ', math.max(now_micros, tonumber(void_before) or 0))
  local answer, at, is_broken = { now_micros, 'done', epoch }, 3, false
  while at <= #ARGV do
    local verb, count, starts_chain, goes_on, write_sender, write_number, entry =
      string.match(ARGV[at], '^(%l+) (%d+) ([01])([01]) (%S+) (%d+) (.+)$')
    local name, first, last = string.match(entry, '^%S+'), at + 1, at + count
    local receipt, was_applied = find_receipt(name, stamp)
    if starts_chain == '1' then is_broken = false end
    enqueue_as_timers(goes_on == '1')
    if verb == 'expect' and not receipt then is_broken = true end
    if not receipt and not is_broken and (has_room or not waits_for_room(verb, first, last)) then
      receipt = stamp .. apply(verb, name, write_sender, write_number, first, last, was_applied)
      redis.call('SET', step_receipt_key(name), receipt)
      list_delivery(name, LISTED_MILLIS)
      append('d', entry)
      answer[#answer + 1] = '+' .. receipt
    else
      answer[#answer + 1] = receipt
    end
    at = last + 1
  end
  return answer
end
