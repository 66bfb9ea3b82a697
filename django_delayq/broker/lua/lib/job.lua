-- Parses, serializes and loads jobs. A job's text, its value in the `jobs` hash, has four lines:
--
--   <state> <version> <due> <priority> <attempts> <keep_result> <claim> <task>
--   <extras: a JSON object of the fields that most jobs lack, or nothing>
--   <outcome: the result or the last error>
--   <payload>
--
-- Lua never decodes the last two, because cjson would change their numbers and empty lists. An
-- extra that this release does not know is kept exactly as written, whatever its type.
--
-- parse() turns that text into a job table, which has those fields and the job's `token`. It also
-- gets `lane`, `category` and `counted_as`, which say where the indexes list the job now.
-- Uses: batches

local STATES = {
  sc = 'scheduled', wa = 'waiting', re = 'ready', ru = 'running', de = 'dead',
  su = 'succeeded', ca = 'cancelled', ex = 'expired', di = 'discarded',
}
UNSTARTED = { scheduled = true, waiting = true, ready = true }
-- Patterns on the hot path spell out their character sets, since %d and %S consult the locale.
local JOB_TEXT = '^(..) ([0-9]+) ([0-9]+) (%-?[0-9]+) ([0-9]+) ([0-9]+) ([^ \n]+) ([^ \n]+)\n'
  .. '([^\n]*)\n([^\n]*)\n()'
local TOKEN = '^' .. string.rep('[0-9a-v]', 20) .. '$'
-- The bound on stored numbers. As milliseconds it is the year 9892, which Python can still show.
LARGEST = 2.5e14
MALFORMED_TASK = '<malformed>'
local MALFORMED = '!{"type":"MalformedJob",'
  .. '"message":"Redis held an entry that is no job. Its bytes are kept as the payload."}'

-- After this many lost attempts in a row, a job is a poison job: it may be killing its process.
ISOLATE_AFTER = 2

local lane_names = { [0] = '0' }

function lane_of(job)
  local extras, priority = job.extras, job.priority
  lane_names[priority] = lane_names[priority] or tostring(priority)
  local lane = (extras.losses or 0) >= ISOLATE_AFTER and ISOLATED or lane_names[priority]
  return extras.limited and lane .. ':' .. job.task or lane
end

-- A dead letter's category is "<task> <class of exception>".
function category_of(job)
  return job.task .. ' ' .. (string.match(job.outcome, '^!{"type":"([^"]*)"') or '')
end

-- Each extra's type, by name. connection/scripts.py fills this in from core/fields.py.
local EXTRA_TYPES = {{extra_types}}

-- Removes `names`, the extras that cjson would not write back unchanged, and returns their JSON.
local function take_verbatim(text, extras, names)
  local function blank(part) return string.rep('_', #part) end
  -- With strings and nested values blanked out, only the object's own commas and colons are left.
  local outline = string.match(text, '^{(.*)}')
  for _, pattern in ipairs({ '\\.', '"[^"]*"', '%b[]', '%b{}' }) do
    outline = string.gsub(outline, pattern, blank)
  end
  local members = {}
  for first, colon, last in string.gmatch(outline, '()[^,:]+():[^,]+()') do
    local name = cjson.decode(string.sub(text, first + 1, colon))
    if names[name] then
      extras[name], members[#members + 1] = nil, string.sub(text, first + 1, last)
    end
  end
  return table.concat(members, ',')
end

-- Returns the extras, and the JSON of those to keep verbatim. Returns nil if the text is invalid.
function parse_extras(text)
  if text == '' then return {} end
  local ok, extras = pcall(cjson.decode, text)
  if not ok or string.byte(text) ~= 123 then return nil end
  local inexact
  for name, value in pairs(extras) do
    local kind, known = type(value), EXTRA_TYPES[name]
    if known then
      if kind ~= known or (kind == 'number' and not (math.abs(value) < LARGEST)) then return nil end
    elseif kind ~= 'string' and not (kind == 'number' and value % 1 == 0 and math.abs(value) < 1e14)
    then
      inexact = inexact or {}
      inexact[name] = true
    end
  end
  return extras, inexact and take_verbatim(text, extras, inexact)
end

-- Wraps unreadable bytes in a dead letter, so that an operator can see them. Stores nothing.
function as_malformed(token, bytes)
  if not string.find(token, TOKEN) then token = string.sub(redis.sha1hex(token), 1, 20) end
  -- The version must be higher than any that the job's audit record can have reached.
  return {
    token = token, state = 'dead', version = math.floor(now / 1000), due = now, priority = 0,
    attempts = 0, keep = 0, claim = '-', task = MALFORMED_TASK, extras = {}, outcome = MALFORMED,
    payload = bytes, malformed = true,
  }
end

function parse(token, text)
  local code, version, due, priority, attempts, keep, claim, task, extras, outcome, payload_at =
    string.match(text, JOB_TEXT)
  if not STATES[code] then return as_malformed(token, text) end
  local verbatim
  extras, verbatim = parse_extras(extras)
  if not extras then return as_malformed(token, text) end
  local job = {
    token = token, state = STATES[code], version = tonumber(version), due = tonumber(due),
    priority = tonumber(priority), attempts = tonumber(attempts), keep = tonumber(keep),
    claim = claim, task = task, extras = extras, outcome = outcome,
    payload = string.sub(text, payload_at), counted_as = task, verbatim = verbatim,
  }
  if math.max(job.version, job.due, job.attempts, job.keep) >= LARGEST
    or math.abs(job.priority) > 100 then
    return as_malformed(token, text)
  end
  job.lane = lane_of(job)
  if code == 'de' then job.category = category_of(job) end
  return job
end

function dump(job, outcome, payload, state)
  local extras = next(job.extras) and cjson.encode(job.extras) or ''
  if job.verbatim then
    extras = (extras == '' and '{' or string.sub(extras, 1, -2) .. ',') .. job.verbatim .. '}'
  end
  return string.format('%.2s %d %d %d %d %d ',
      state or job.state, job.version, job.due, job.priority, job.attempts, job.keep)
    .. job.claim .. ' ' .. job.task .. '\n' .. extras .. '\n' .. outcome .. '\n' .. payload
end

-- Whether the job is a workflow's run that waits for a time, a message or a step, and not a retry.
function is_asleep(job)
  local extras = job.extras
  return extras.workflow and job.state == 'scheduled' and job.attempts > 0 and job.due > now
    and not (extras.failures or extras.postponements or extras.deferrals or extras.losses)
end

-- The state that users see. Only a job that waits for prerequisites is stored as waiting. A run
-- that is asleep shows as waiting too, as does a due job that a limit or its lock holds back.
function shown_state(job)
  if is_asleep(job) then return 'waiting' end
  if job.state ~= 'scheduled' or job.due > now then return job.state end
  local is_held = job.extras.limited and is_throttled(job.lane)
    or job.extras.lock and (tonumber(redis.call('ZSCORE', LOCKED, job.token)) or 0) > now
  return is_held and 'waiting' or job.state
end

-- The wire form of a job, which Python's wire.parse_job() reads.
function wire(job)
  return job.token .. ' ' .. dump(job, job.outcome, job.payload, shown_state(job))
end

-- This call's job tables by token. STALE marks a job that lib/plain.lua changed without a table.
loaded = {}
STALE = false

-- Returns the job's text, or nil if the job is in `loaded`. Pass `text` if you have it.
function read(token, text)
  if loaded[token] ~= nil then return nil end
  if text == nil then text = redis.call('HGET', JOBS, token) end
  spend(text and #text or 0)
  return text
end

-- Returns an unfinished job or a dead letter, or nil. Every call for a token gives the same table.
function load(token, text)
  local job = loaded[token]
  if job then return job end
  if job == STALE then
    flush_writes(JOBS)
    loaded[token] = nil
  end
  if text == nil then text = read(token) end
  job = text and parse(token, text) or nil
  loaded[token] = job
  return job
end

-- Returns a finished job, for as long as its result is kept.
function load_finished(token)
  local text = redis.call('GET', finished_key(token))
  return text and parse(token, text)
end

-- A ready list's entry is "<token>:<version>:<due>". The version reveals an outdated entry.
ENTRY = '^([0-9a-z]+):[0-9]+:([0-9]+)$'
function ready_entry(job)
  return string.format('%s:%d:%d', job.token, job.version, job.due)
end

-- A claim is "<owner>/<number>", where the owner is the worker process that holds it.
local owners = {}
function owner_in(claim)
  owners[claim] = owners[claim] or string.match(claim, '^[^/]*')
  return owners[claim]
end

function owner_of(job) return owner_in(job.claim) end

function claim_id(job) return job.token .. string.match(job.claim, '[^/]*$') end

-- Whether the job was cancelled after it had started, other than by a job that took its key.
function is_stopped(job) return job.extras.cancel and not job.extras.winner end

-- Whether a dead letter may name an `on_dead` handler that has no job. Python checks the payload.
function lacks_handler(job)
  return not job.extras.handled and string.find(job.payload, '"on_dead":"', 1, true)
end

function id_of(job)
  return string.match(BASE, '{(.*)}') .. '.' .. job.token
end
