#!lua flags=no-writes
-- Reads the receipts of deliveries, which show that Redis has applied them.
--
-- ARGV[2..]  the name of each delivery
-- Returns    { "<microsecond> <reply>" or nil, ... }
-- Uses: queue loss_check

local keys = {}
for i = 2, #ARGV do keys[i - 1] = step_receipt_key(ARGV[i]) end
local receipts = redis.call('MGET', unpack(keys))
for i, receipt in ipairs(receipts) do
  if receipt and is_void(receipt) then receipts[i] = false end
end
return receipts
