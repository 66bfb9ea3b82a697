-- Stores the order of each group of an ordered task. lib/order_heads.lua enforces it.
--
--   order  an entry for each ordered job that has a place, sorted as text:
--          "<digest of task and group><source><row><place><tie><token>"
--          Before those come marks, which start with "#" and say which tasks have all their jobs
--          listed. An eviction takes them along. While there is no entry, META's `listed` has them.
--
-- A job's place comes from its own extras, so it is the same whenever and however the job reaches
-- Redis. A group's entries fall into sources, which order.first_of() merges by <place> and <tie>:
--
--   BEGUN     the job that has been claimed, and so stays first until it finishes or dies
--   BY_TIME   jobs by when they become due: timers, dependents, replays, and jobs without a row
--   any other the jobs that one database's outbox added as due, by the ids of their rows. No clock
--             decides among these. Their <place> is the time of the commit.
-- Uses: job lines

ORDER = BASE .. 'order'

-- Most calls need none of these functions, so they are created on first use.
local order
function use_order()
  if order then return order end
  order = {}

  local BEGUN, BY_TIME = 0, 1
  -- Within a millisecond, timers come first, by row. The other jobs follow as Redis placed them.
  local AFTER_TIMERS = 5e13
  local DIGEST_ENDS, SOURCE_ENDS, ROW_ENDS = 20, 25, 39

  local function digest(task, group)
    return string.sub(redis.sha1hex(task .. ' ' .. group), 1, DIGEST_ENDS)
  end

  function order.entry_of(job)
    local extras = job.extras
    local source = extras.begun and BEGUN or extras.source or BY_TIME
    return digest(job.task, group_of(job)) .. string.format('%05d%014d%015d%014d',
      source, source > BY_TIME and extras.row or 0, extras.place, extras.tie) .. job.token
  end

  -- Returns the first entry that starts with `prefix` and is not before `from`. "~" sorts last.
  local function first_entry(prefix, from)
    return redis.call('ZRANGE', ORDER, '[' .. from, '(' .. prefix .. '~', 'BYLEX', 'LIMIT', 0, 1)[1]
  end

  -- Returns the entry of the group's head. A task's jobs share one order under all its `names`.
  function order.first_of(names, group)
    local firsts = {}
    for name in each_name(names) do
      local prefix = digest(name, group)
      local entry = first_entry(prefix, prefix)
      while entry do
        local source = tonumber(string.sub(entry, DIGEST_ENDS + 1, SOURCE_ENDS))
        local other = firsts[source]
        if not other or string.sub(entry, SOURCE_ENDS) < string.sub(other, SOURCE_ENDS) then
          firsts[source] = entry
        end
        entry = first_entry(prefix, string.sub(entry, 1, SOURCE_ENDS) .. '~')
      end
    end
    if firsts[BEGUN] then return firsts[BEGUN] end
    local first
    for _, entry in pairs(firsts) do
      if not first or string.sub(entry, ROW_ENDS + 1) < string.sub(first, ROW_ENDS + 1) then
        first = entry
      end
    end
    return first
  end

  function order.arrival_of(job) return math.max(job.due, job.extras.arrived or 0) end

  -- Returns the source for a new job's row. A database's ids can start again, as after a restore
  -- from a backup, which shows in a higher id that Redis had before the call. New ids then get a
  -- source of their own.
  local function source_for(job)
    local extras = job.extras
    local source = extras.source
    while true do
      local prefix = digest(job.task, group_of(job)) .. string.format('%05d', source)
      local entry = first_entry(prefix, prefix .. string.format('%014d', extras.row))
      local later = entry and load(string.sub(entry, -20))
      if not later or order.arrival_of(later) >= extras.called then return source end
      source = source + 1
    end
  end

  -- Gives an unfinished job a place in its extras, unless it has one or waits for prerequisites.
  function order.take_place(job)
    local extras, is_new = job.extras, job.version == 1
    if job.state == 'running' then extras.begun = 1 end
    if extras.tie or job.state == 'waiting' then return end
    if extras.source and extras.called then extras.source = source_for(job) end
    extras.called = nil
    -- A caller's estimate of Redis's clock errs late.
    extras.place = math.min(extras.place or job.due, job.due)
    extras.arrived = is_new and job.due < now and now or nil
    extras.tie = is_new and not extras.source and extras.row
      or AFTER_TIMERS + redis.call('HINCRBY', META, 'placed', 1)
  end

  -- Moves the marks from META back into the key. Call this before adding to it.
  function order.open()
    local marks = redis.call('HGET', META, 'listed')
    if not marks then return end
    for mark in string.gmatch(marks, '[^\n]+') do redis.call('ZADD', ORDER, 0, mark) end
    redis.call('HDEL', META, 'listed')
  end

  -- Removes an entry, and with the last one the key.
  function order.remove(entry)
    if redis.call('ZREM', ORDER, entry) == 0 or first_entry('', '0') then return end
    redis.call('HSET', META, 'listed', table.concat(redis.call('ZRANGE', ORDER, 0, -1), '\n'))
    redis.call('UNLINK', ORDER)
  end

  function order.join(job)
    local entry = order.entry_of(job)
    order.open()
    redis.call('ZADD', ORDER, 0, entry)
    local source = string.sub(entry, 1, SOURCE_ENDS)
    if job.state ~= 'scheduled' or first_entry(source, source) ~= entry then return end
    -- The group may have a new head, while its lanes still wait for the last one.
    reopen_lanes(job.task, group_of(job))
    offer_turn(lane_of(job), group_of(job), job.due)
  end

  -- Unlists a job that has a place. The lanes that wait for it look for the group's head again.
  function order.leave(job)
    local entry = order.entry_of(job)
    local source = string.sub(entry, 1, SOURCE_ENDS)
    local was_first = first_entry(source, source) == entry
    order.remove(entry)
    if was_first then reopen_lanes(job.task, group_of(job)) end
  end

  -- Makes a job take a new place at its next due time, unless it has begun.
  function order.give_up_place(job)
    local extras = job.extras
    if not extras.tie or extras.begun then return end
    order.leave(job)
    extras.source, extras.place, extras.tie = nil, nil, nil
  end

  return order
end
