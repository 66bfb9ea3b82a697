-- Applies outbox rows, each once. deliver.lua describes the arguments.

local VERBS = {
  enqueue = enqueue, cancel = cancel_subject, reschedule = reschedule_subject, restore = restore,
}

-- Why nothing may be applied on the strength of what the sender read, or nil.
local function objection()
  local read_at, checkpoint_epoch, position, accepted =
    string.match(ARGV[2], '^(%d+) (%S+) (%S+) (%S+)$')
  read_at = tonumber(read_at)
  -- A time of upset in the future is another server's, and would refuse everybody.
  local upset_at = tonumber(upset) or now_micros
  if read_at < upset_at and upset_at <= now_micros then return 'stale' end
  if now_micros - read_at > FRESH_MILLIS * 1000 then return 'stale' end
  if accepted ~= '-' and accepted ~= epoch then return 'foreign' end
  local verdict = checkpoint_epoch == '-' and 'sound' or compare_with(checkpoint_epoch, position)
  if verdict == 'sound' then return nil end
  hint('audit')
  if verdict == 'behind' or accepted == '-' then return verdict end
end

local function is_known(argument)
  local token = string.sub(argument, 1, 20)
  return load(token) or load_finished(token)
end

-- A job that takes another's key leaves Redis no fuller.
local function needs_room(first)
  local batch = read_batch(ARGV[first])
  return not (batch.key and unstarted_among(holders_by_names(batch.names, batch.key)))
end

local function apply(verb, name, origin, origin_number, first, last)
  -- A caller that could not tell whether its row was written has sent it under the row's name.
  local reply = string.match(redis.call('GET', receipt_key(name)) or '', '^%d+ (.*)$')
  if reply then return reply end
  local function write()
    if verb == 'enqueue' and (is_known(ARGV[first + 1]) or is_known(ARGV[last])) then return '' end
    return VERBS[verb](first, last)
  end
  if origin == '-' then return write() end
  return (once_as(origin, origin_number, write))
end

local function deliver(has_room)
  open_epoch()
  local refusal = objection()
  if refusal then return { now_micros, refusal, epoch } end

  event_field = 'k'
  local answer, at, blocked = { now_micros, 'done', epoch }, 3, false
  while at <= #ARGV do
    local verb, count, starts_chain, origin, origin_number, label =
      string.match(ARGV[at], '^(%l+) (%d+) ([01]) (%S+) (%d+) (.+)$')
    local name, first, last = string.match(label, '^%S+'), at + 1, at + count
    local receipt = redis.call('GET', delivered_key(name))
    if starts_chain == '1' then blocked = false end
    if not receipt and not blocked then
      blocked = verb == 'expect' or (verb == 'enqueue' and not has_room and needs_room(first))
    end
    if not receipt and not blocked then
      receipt = string.format('%d ', now_micros)
        .. apply(verb, name, origin, origin_number, first, last)
      redis.call('SET', delivered_key(name), receipt)
      append('d', label)
      answer[#answer + 1] = '+' .. receipt
    else
      answer[#answer + 1] = receipt
    end
    at = last + 1
  end
  return answer
end
