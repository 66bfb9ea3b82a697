-- Buffers writes inside as_batch() and sends them together, since each redis.call() is costly.

-- Lua's unpack() fails at 8,000 values.
local MAX_ARGUMENTS = 1000

SLOTS = BASE .. 'slots' -- see lib/lines.lua

local buffered, last_steps

-- Sends the buffered writes to `key`. Call this before reading a key that write() may have changed.
function flush_writes(key)
  if not buffered then return end
  -- If the script fails after storing a job that has ended, no later call would free its slot.
  if key == JOBS and buffered[SLOTS] and buffered[SLOTS][1] == 'ZREM' then flush_writes(SLOTS) end
  local command = buffered[key]
  if not command then return end
  buffered[key] = nil
  redis.call(unpack(command))
end

-- Runs or buffers a command that takes any number of items, each of one or two arguments.
function write(name, key, first, second)
  local command = buffered and buffered[key]
  if command and command[1] == name and #command < MAX_ARGUMENTS then
    local count = #command
    command[count + 1], command[count + 2] = first, second
  elseif buffered then
    flush_writes(key)
    buffered[key] = { name, key, first, second }
  else
    redis.call(unpack({ name, key, first, second }))
  end
end

-- Schedules `step` for the end of the batch. Returns false, and does nothing, outside a batch.
function at_end_of_batch(step)
  if buffered then last_steps[#last_steps + 1] = step end
  return buffered ~= nil
end

function as_batch(work)
  buffered, last_steps = {}, {}
  work()
  -- If a host refuses to let JOBS grow, RUNNING must still list the jobs as they were.
  flush_writes(JOBS)
  for key in pairs(buffered) do flush_writes(key) end
  buffered = nil
  for _, step in ipairs(last_steps) do step() end
end
