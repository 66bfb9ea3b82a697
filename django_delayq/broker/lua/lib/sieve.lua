-- Passes over the jobs that a search cannot match, so that they need not travel. The caller has
-- the last word, since only it knows what the user may see.

local needles = {}

-- `text` has words in lower case, all of which must be in a job's token or its stored form.
function sift_by(text) needles = words(text) end

function may_match(token)
  if #needles == 0 then return true end
  local record = redis.call('HGET', JOBS, token) or ''
  spend(#record)
  record = string.lower(record)
  for _, needle in ipairs(needles) do
    if not (string.find(record, needle, 1, true) or string.find(token, needle, 1, true)) then
      return false
    end
  end
  return true
end
