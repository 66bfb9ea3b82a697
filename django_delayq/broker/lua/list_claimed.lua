#!lua flags=allow-oom
-- The first of the jobs that an owner has claimed, for the caller to settle. For an owner that is
-- gone, it also brings up the chores that it may have left.
--
-- ARGV[2]  the owner
-- ARGV[3]  "gone" if the caller saw the process end, or "silent" if its lease must have run out
-- Returns  { a job, ... }
--
-- Uses: queue states settle

local owner = ARGV[2]
if ARGV[3] == 'silent' and (tonumber(redis.call('ZSCORE', LEASES, owner)) or 0) > now then
  return {}
end

if ARGV[3] == 'gone' then hand_over_chores() end

local jobs = {}
for _, token in ipairs(owned_by(owner, 200)) do
  if budget <= 0 then break end
  local job = load_owned(owner, token)
  if job then jobs[#jobs + 1] = wire(job) end
end
-- Its jobs may end without a trace before it is back. check_claims.lua then goes by this.
if ARGV[3] == 'silent' and jobs[1] then
  redis.call('SET', BASE .. 'silent:' .. owner, 1, 'EX', 24 * 3600)
end
return jobs
