-- How far each periodic task has come. `schedules` maps its names to "<watermark> <fingerprint>
-- <token>": no tick up to that millisecond fires again; the schedule; and the latest tick's job.

local SCHEDULES = BASE .. 'schedules'

-- Old and new code can run side by side, so each of the task's names has the mark.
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
