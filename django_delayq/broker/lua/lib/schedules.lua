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

-- A note is only shown, so it may be lost. Its field is "<task> <kind>", which is no task's name.
function read_note(names, kind)
  for _, name in ipairs(names) do
    local note = redis.call('HGET', SCHEDULES, name .. ' ' .. kind)
    if note then return note end
  end
  return ''
end

function write_note(name, kind, note) redis.call('HSET', SCHEDULES, name .. ' ' .. kind, note) end
