#!lua
-- Enqueues a job for each tick that is past the schedule's watermark, and advances the watermark.
--
-- ARGV[2]    "<1 if runs may overlap, else 0> <the task's delay in milliseconds> <1 to fire a tick
--            that another queue has taken, else 0>"
-- ARGV[3]    the options, as for enqueue.lua
-- ARGV[4..]  "<tick> <token><payload>" for each, the earliest first
-- Returns    how many ticks were skipped because the last run has not finished
-- Events     enqueued
-- Uses: queue states enqueue schedules

local overlap, delay, takes_precedence = string.match(ARGV[2], '^([01]) (%d+) ([01])$')
local options = read_options(ARGV[3])
open_epoch()
local mark = read_mark(options.names) or { time = 0, fingerprint = '-', token = '-' }

-- A run that waits for a retry does not count as overlapping, so it makes no tick skip.
local last = overlap == '0' and load(mark.token)
local is_going = last and (last.state == 'running' or (UNSTARTED[last.state] and last.due <= now))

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
    elseif not load(job.token) and not load_finished(job.token) then
      job.extras.tick, mark.token = tick, job.token
      schedule_at(job, 'enqueued', tick + delay)
    end
  end
end
write_mark(options.names, mark)
return skipped
