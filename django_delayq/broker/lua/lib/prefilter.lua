-- Skips the jobs that a search cannot match, so that they are not sent to Python. Python makes the
-- final decision, since only it knows what the user may see.

local needles, objects = {}, {}

-- `text` has words in lower case, all of which must be in a job's token or its stored form.
-- A word that starts with "=" is an object's label, which is enough by itself.
function set_prefilter(text)
  for _, word in ipairs(words(text)) do
    local object = string.match(word, '^=(.*)')
    table.insert(object and objects or needles, object or word)
  end
end

-- Searches ignore the traceback, which is most of what a dead letter stores.
local function without_traceback(text)
  local error_at = string.find(text, '\n!{"type":"', 1, true)
  if not error_at then return text end
  local from = string.find(text, '","traceback":"', error_at, true)
  local payload_at = string.find(text, '\n', error_at + 1, true)
  if not (from and payload_at and from < payload_at) then return text end
  return string.sub(text, 1, from) .. string.sub(text, payload_at)
end

function may_match(token)
  if #needles == 0 then return true end
  local text = redis.call('HGET', JOBS, token) or ''
  spend(#text * (1 + #objects))
  text = string.lower(without_traceback(text))
  for _, object in ipairs(objects) do
    if string.find(text, object, 1, true) then return true end
  end
  for _, needle in ipairs(needles) do
    if not (string.find(text, needle, 1, true) or string.find(token, needle, 1, true)) then
      return false
    end
  end
  return true
end
