#!lua flags=allow-oom
-- Reads or changes which installation the queue belongs to.
--
-- ARGV[2]     "look"; "ask" to wake the owner's audit writers, who answer if alive; or "hand_over"
-- ARGV[3..5]  for a hand-over: the token that the queue must have, the new one, and 1 to begin a
--             new epoch or else 0
-- Returns     { the token, the epoch, the stored position, its mark, the `d` entry of the newest
--               outbox row among the events, whether the last stored row has its receipt, whether
--               an "ask" is unanswered, how many subscribers received this one, the time that
--               mark_rows_fired.lua has stored or 0 }
-- Uses: queue loss_check

local listeners = 0
if ARGV[2] == 'ask' then
  if installation then asked = redis.call('HSET', META, 'asked', 1) end
  listeners = tonumber(redis.pcall('PUBLISH', BASE .. 'audit', '')) or 0
elseif ARGV[2] == 'hand_over' and (installation or '') == ARGV[3] then
  installation = ARGV[4]
  redis.call('HSET', META, 'installation', installation)
  if ARGV[5] == '1' then
    redis.call('HDEL', META, 'stored', 'stored_at', 'mark', 'offered', 'offered_names')
    epoch, stored = nil, '0-0'
    open_epoch()
  end
end

local delivery = ''
for _, entry in ipairs(redis.call('XREVRANGE', EVENTS, '+', '-', 'COUNT', 20)) do
  local field, text = unpack(entry[2])
  -- Skip restores, whose names have a slash.
  if field == 'd' and string.find(text, '^%w+ ') then
    delivery = text
    break
  end
end
local last_row = redis.call('HGET', META, 'last_row')
local has_receipt = last_row and redis.call('EXISTS', step_receipt_key(last_row)) or 1
local rows_fired = tonumber(redis.call('HGET', META, 'rows_fired')) or 0
return {
  installation or '', epoch or '', stored, stored_mark or '0', delivery, has_receipt,
  asked and 1 or 0, listeners, rows_fired <= now and rows_fired or 0,
}
