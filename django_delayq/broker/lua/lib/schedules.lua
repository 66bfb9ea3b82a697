-- Stores how far each periodic task has fired. `schedules` maps its names to "<watermark>
-- <fingerprint> <token>": the last millisecond handled, a hash of the schedule, and the latest job.

local SCHEDULES = BASE .. 'schedules'

-- Old and new code can run side by side, so the watermark is kept under each of the task's names.
function read_mark(names)
  local mark
  for _, text in ipairs(redis.call('HMGET', SCHEDULES, unpack(names))) do
    local time, fingerprint, token = string.match(text or '', '^(%d+) (%S+) (%S+)$')
    if time and (not mark or tonumber(time) > mark.time) then
      mark = { time = tonumber(time), fingerprint = fingerprint, token = token }
    end
  end
  return mark
end

function write_mark(names, mark)
  local text = string.format('%d %s %s', mark.time, mark.fingerprint, mark.token)
  for _, name in ipairs(names) do redis.call('HSET', SCHEDULES, name, text) end
end
