#!lua
-- Enqueues a job for each tick that is past the schedule's watermark, and advances the watermark.
--
-- ARGV[2]    "<1 if runs may overlap, else 0> <the task's delay in milliseconds> <1 to fire a tick
--            that another queue has taken, else 0> <the ticks that catch_up drops, as below, or nothing>"
-- ARGV[3]    the options, as for enqueue.lua
-- ARGV[4..]  "<tick> <token><payload>" for each, the earliest first
-- Notes      of ticks that made no job: "<how many> <the first> <the last> <1 if the count is only a
--            lower bound, else 0>"
-- Returns    how many ticks were skipped because the last run has not finished
-- Events     enqueued
-- Uses: queue states enqueue schedules

-- Ticks that made no job are added to the earlier ones, unless those ended this long before.
local DAY = 86400000
local TICKS = '^(%d+) (%d+) (%d+) ([01])$'

local overlap, delay, takes_precedence, dropped =
  string.match(ARGV[2], '^([01]) (%d+) ([01]) ?(.*)$')
local options = read_options(ARGV[3])
open_epoch()
local mark = read_mark(options.names) or { time = 0, fingerprint = '-', token = '-' }

local function note_ticks(kind, count, first, last, is_cut)
  local before, since, till, was_cut = string.match(read_note(options.names, kind), TICKS)
  if before and first - till <= DAY then
    count, first, is_cut = count + before, since, math.max(is_cut, was_cut)
  end
  write_note(options.names[1], kind, string.format('%d %d %d %d', count, first, last, is_cut))
end

-- Only the first worker to pass the dropped ticks notes them. Those from before a change of the
-- schedule were never promised.
local count, first, latest, is_cut = string.match(dropped, TICKS)
local changed = count and tonumber(read_note(options.names, 'changed')) or 0
if count and math.max(mark.time, changed) < tonumber(latest) then
  note_ticks('dropped', count, first, latest, is_cut)
end

-- A run that waits for a retry, due or not, makes no tick skip. `StoredJob.skips_ticks` agrees.
local last = overlap == '0' and load(mark.token)
local is_going = last
  and (last.state == 'running' or (UNSTARTED[last.state] and last.due <= now and last.attempts == 0))

local skipped = 0
for i = 4, #ARGV do
  local tick, argument = string.match(ARGV[i], '^(%d+) (.*)$')
  tick = tonumber(tick)
  local is_taken = mark.time == tick and mark.token == 'moved'
  if (mark.time < tick or is_taken and takes_precedence == '1') and tick <= now then
    local job = new_job(options, argument)
    mark.time = tick
    if is_going then
      skipped = skipped + 1
      note_ticks('skipped', 1, tick, tick, 0)
    elseif not load(job.token) and not load_finished(job.token) then
      job.extras.tick, mark.token = tick, job.token
      schedule_at(job, 'enqueued', tick + delay)
    end
  end
end
write_mark(options.names, mark)
return skipped
