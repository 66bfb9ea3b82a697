-- Stores and deletes jobs, and maintains the indexes that let operators find them without a scan.
--
--   tasks                   task by how many of its jobs are stored
--   about                   "<object>\n<token>" of the stored jobs that have one, ordered as text
--   finished-about:<object> the tokens of its finished jobs, while their results are kept
--   retries:<task>          token by due time, of the jobs that will run again after a failure
--   dead                    token by time of death
--   dead:<task> <error>     the same for one category: a task and a class of exception
--   dead-groups             category by how many dead letters it has
-- Uses: job batches

TASKS = BASE .. 'tasks'
ABOUT = BASE .. 'about'
CATEGORIES = BASE .. 'dead-groups'

local uncounted = {}

local function write_counts()
  for task, change in pairs(uncounted) do
    uncounted[task] = nil
    if tonumber(redis.call('ZINCRBY', TASKS, change, task)) <= 0 then
      redis.call('ZREM', TASKS, task)
    end
  end
end

function recount_task(task, change)
  local so_far = uncounted[task]
  uncounted[task] = (so_far or 0) + change
  if not so_far and not at_end_of_batch(write_counts) then write_counts() end
end

function about_entry(job) return job.extras.about .. '\n' .. job.token end

function finished_about_key(object) return BASE .. 'finished-about:' .. object end

-- Lets forget() find a finished job that has no record. Each new entry checks two old ones, so the
-- index of an object that always has jobs does not grow for ever.
function list_as_finished(job)
  local index = finished_about_key(job.extras.about)
  for _, token in ipairs(redis.call('ZRANGE', index, 0, 1)) do
    if redis.call('EXISTS', finished_key(token)) == 0 then redis.call('ZREM', index, token) end
  end
  redis.call('ZADD', index, 0, job.token)
  if redis.call('PTTL', index) < job.keep then
    redis.call('PEXPIRE', index, string.format('%d', job.keep))
  end
end

function retries_key(task) return BASE .. 'retries:' .. task end

-- The key expires with its last entry, because the first release never removes one.
function list_as_retry(job)
  if job.due <= now then return end
  local index = retries_key(job.task)
  redis.call('ZADD', index, job.due, job.token)
  if redis.call('PTTL', index) < job.due - now then
    redis.call('PEXPIRE', index, string.format('%d', job.due - now))
  end
end

function unlist_as_retry(job) redis.call('ZREM', retries_key(job.task), job.token) end

-- A damaged or overwritten job may have left entries in TASKS and ABOUT that nobody can identify.
-- This flag has both indexes deleted when the queue is next empty.
function doubt_indexes()
  if not indexes_in_doubt then redis.call('HSET', META, 'doubted', 1) end
  indexes_in_doubt = true
end

function count_jobs() return redis.call('HLEN', JOBS) - redis.call('HEXISTS', JOBS, SEAL) end

function store(job)
  job.text = dump(job, job.outcome, job.payload)
  if job.counted_as == job.task then return write('HSET', JOBS, job.token, job.text) end
  flush_writes(JOBS)
  local is_new = redis.call('HSET', JOBS, job.token, job.text) == 1
  if job.task == MALFORMED_TASK or not (is_new or job.counted_as) then doubt_indexes() end
  if job.counted_as then recount_task(job.counted_as, -1) end
  job.counted_as = job.task
  recount_task(job.task, 1)
  if job.extras.about then redis.call('ZADD', ABOUT, 0, about_entry(job)) end
end

function delete(job)
  write('HDEL', JOBS, job.token)
  if job.extras.about then redis.call('ZREM', ABOUT, about_entry(job)) end
  if job.counted_as then recount_task(job.counted_as, -1) end
  job.counted_as = nil
  if job.malformed then doubt_indexes() end
  if not indexes_in_doubt then return end
  flush_writes(JOBS)
  if count_jobs() == 0 then
    redis.call('UNLINK', TASKS, ABOUT)
    redis.call('HDEL', META, 'doubted')
    indexes_in_doubt, uncounted = false, {}
  end
end

local function recount(category)
  local size = redis.call('ZCARD', DEAD .. ':' .. category)
  if size == 0 then return redis.call('ZREM', CATEGORIES, category) end
  redis.call('ZADD', CATEGORIES, size, category)
end

function list_as_dead(job)
  job.category = category_of(job)
  redis.call('ZADD', DEAD, job.died or now, job.token)
  redis.call('ZADD', DEAD .. ':' .. job.category, job.died or now, job.token)
  recount(job.category)
end

function unlist_as_dead(job)
  local was_listed = redis.call('ZREM', DEAD, job.token) == 1
  local categories = job.category and { job.category }
    or was_listed and redis.call('ZRANGE', CATEGORIES, 0, -1) or {}
  for _, category in ipairs(categories) do
    if redis.call('ZREM', DEAD .. ':' .. category, job.token) == 1 then recount(category) end
  end
end
