#!lua flags=allow-oom
-- Adds a process's counts to the current buckets and to the totals, and samples the depths.
-- Without arguments it only samples, and only if this minute has no sample yet.
--
-- ARGV[2]    "<client> <number> <peak>". The first two make a resend add nothing. <peak> is the
--            most jobs that the process's claims found ready.
-- ARGV[3..]  "<task> <discarded> <row> <histograms>" each, as lib/metrics.lua describes
-- Returns    milliseconds until the next minute
-- Uses: queue once depths metrics

local MAX_TASKS, OTHER = 200, '<other>'
local ROW_LENGTH, IS_LONGEST = 10, { [7] = true, [10] = true }
-- The totals expire, so that a queue which is no longer used leaves nothing behind.
local TOTALS_SECONDS = 90 * 24 * 3600

-- An unreadable value counts as empty, and is overwritten.
local function decode(text)
  local ok, sheet = pcall(cjson.decode, text or '')
  return ok and type(sheet) == 'table' and type(sheet.tasks) == 'table' and sheet or { tasks = {} }
end

local function add_rows(sheet, rows, length)
  local tasks, room = sheet.tasks, MAX_TASKS
  for _ in pairs(tasks) do room = room - 1 end
  for _, row in ipairs(rows) do
    local task = row.task
    if not tasks[task] then
      if room <= 0 then task = OTHER end
      room = room - 1
    end
    local before, after = words(tostring(tasks[task] or '')), {}
    for i = 1, length or #row do
      local old, new = tonumber(before[i]) or 0, tonumber(row[i])
      after[i] = string.format('%.0f', IS_LONGEST[i] and math.max(old, new) or old + new)
    end
    tasks[task] = table.concat(after, ' ')
    if row.discarded > 0 then
      local name = 'discarded ' .. task
      sheet[name] = (tonumber(sheet[name]) or 0) + row.discarded
    end
  end
end

local function update_bucket(period, bucket, rows, depths)
  local has_changed = #rows > 0 or not bucket.peaks
  bucket.peaks = 1
  add_rows(bucket, rows, ROW_LENGTH)
  for _, state in ipairs({ 'ready', 'scheduled' }) do
    if depths[state] > (tonumber(bucket[state]) or -1) then
      bucket[state], has_changed = depths[state], true
    end
  end
  if has_changed then
    redis.call('SET', bucket_key(period, 0), cjson.encode(bucket), 'EX', period.width * period.count)
  end
end

local function update_buckets(rows, peak)
  local found = redis.call('MGET', bucket_key(PERIODS.hour, 0), bucket_key(PERIODS.day, 0))
  if found[1] and not peak then return end
  local depths = count_depths()
  depths.ready = math.max(depths.ready, peak or 0)
  update_bucket(PERIODS.hour, decode(found[1]), rows, depths)
  update_bucket(PERIODS.day, decode(found[2]), rows, depths)
end

local function add_counts(peak)
  local rows = {}
  for i = 3, #ARGV do
    local row = words(ARGV[i])
    row.task = table.remove(row, 1)
    row.discarded = tonumber(table.remove(row, 1))
    rows[#rows + 1] = row
  end
  local totals = decode(redis.call('GET', TOTALS))
  add_rows(totals, rows)
  update_buckets(rows, peak)
  redis.call('SET', TOTALS, cjson.encode(totals), 'EX', TOTALS_SECONDS)
  return ''
end

local name, count, peak = string.match(ARGV[2] or '', '^(%S+) (%d+) (%d+)$')
if ARGV[3] then
  once_as(name, count, function() return add_counts(tonumber(peak)) end)
else
  update_buckets({}, peak and tonumber(peak))
end
return bucket_start(PERIODS.hour, -1) * 1000 - now
