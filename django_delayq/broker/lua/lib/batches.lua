-- A call into Redis costs more than most commands do, so the jobs of a batch share their calls.

-- Lua passes on no more than 8,000 arguments.
local MAX_ARGUMENTS = 1000

local buffered, last_steps

-- Call before reading a key to which `write` may have been used.
function flush_writes(key)
  local command = buffered and buffered[key]
  if not command then return end
  buffered[key] = nil
  redis.call(unpack(command))
end

-- For a command that takes any number of items, each of one or two arguments.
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

-- Has `step` run at the end of the batch, and says whether there is one.
function at_end_of_batch(step)
  if buffered then last_steps[#last_steps + 1] = step end
  return buffered ~= nil
end

function as_batch(work)
  buffered, last_steps = {}, {}
  work()
  for key in pairs(buffered) do flush_writes(key) end
  buffered = nil
  for _, step in ipairs(last_steps) do step() end
end
