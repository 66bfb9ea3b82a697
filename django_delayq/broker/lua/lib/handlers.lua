-- Stores the job of an `on_dead` handler together with the death that it handles. Python builds a
-- handling: "<the dead letter's new payload>\n<token> <job text>", whose due time is a delay.

-- Splits an error from the handling that may follow it.
function split_handling(text) return string.match(text, '^([^\n]*)\n?(.*)$') end

-- Runs `die`, which makes `job` a dead letter, and then adds the job in `handling`, if any.
function with_handler(job, handling, die)
  local payload, token, text = string.match(handling, '^([^\n]+)\n(%S+) (.+)$')
  if not payload then return die() end
  local unhandled = job.payload
  job.payload, job.extras.handled = payload, 1
  -- No batch of events ends at a `k` entry, so the database gets both jobs' events or neither's.
  local field = event_field
  event_field = 'k'
  die()
  event_field = field
  if load(token) then return end
  local handler = parse(token, text)
  handler.state, handler.counted_as, handler.extras.waits = nil, nil, handler.extras.after and now
  loaded[token] = handler
  local is_stored, refusal = pcall(schedule_at, handler, 'enqueued', now + handler.due)
  if is_stored then return end
  -- A host may refuse to let JOBS grow. The death stands, so leave its handler to sweep_deaths.lua.
  job.payload, job.extras.handled = unhandled, nil
  store(job)
  flush_writes(JOBS)
  error(refusal)
end
