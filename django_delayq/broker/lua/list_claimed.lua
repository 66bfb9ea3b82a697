#!lua flags=allow-oom
-- Lists some of the jobs that a dead or silent process has claimed, for the caller to settle. If
-- the process is gone, this also makes the chores that it may have held due again.
--
-- ARGV[2]  the process, as the owner of its claims
-- ARGV[3]  "gone" if the caller saw the process end, or "silent" if its lease must have run out
-- Returns  { a job, ... }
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
-- The jobs may end without a trace before their owner is back. check_claims.lua then uses this key.
if ARGV[3] == 'silent' and jobs[1] then
  redis.call('SET', BASE .. 'silent:' .. owner, 1, 'EX', 24 * 3600)
end
return jobs
