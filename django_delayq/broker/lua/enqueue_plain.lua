#!lua
-- A faster enqueue.lua for plain jobs, which have no key and no extra but `audit`. Most jobs are
-- plain. The arguments are the same, and the reply is always empty.
-- Uses: queue once add_plain

return (once(function()
  open_epoch()
  local when, lane, keep, task = string.match(ARGV[2], '^([^ ]+) ([^ ]+) ([^ ]+) [^ ]+ ([^ \n]+)')
  -- The extras end the options, and are either empty or {"audit": <digit>}. 125 is "}", 48 is "0".
  local digit, last = string.byte(ARGV[2], -2, -1)
  local level = audit_extra(last == 125 and digit - 48, #ARGV - 2)
  add_plain(3, when, lane, keep, task, level and string.format('{"audit":%d}', level) or '', level)
  return ''
end))
