#!lua flags=allow-oom
-- Stores attempts' progress reports. An attempt's last report may arrive after it has ended.
--
-- ARGV[2..]  "<token> <attempt> <claim> <committed> <progress>" for each. <committed> is 1 if the
--            attempt has done work that no later one repeats. Its job is then no poison job.
-- Uses: queue indexes

for i = 2, #ARGV do
  local token, attempt, claim, committed, progress =
    string.match(ARGV[i], '^(%S+) (%d+) (%S+) (%d) (.*)$')
  local unfinished = load(token)
  local job = unfinished or load_finished(token)
  local takes_reports = job and not job.malformed and not job.extras.forgotten
  local is_latest = takes_reports and job.attempts == tonumber(attempt)
  -- After Redis has lost writes, two attempts can have one number.
  if is_latest and (job.state ~= 'running' or job.claim == claim) then
    job.extras.progress = progress
    if committed == '1' and job.state == 'running' then job.extras.losses = nil end
    if unfinished then
      store(job)
    else
      redis.call('SET', finished_key(token), dump(job, job.outcome, ''), 'KEEPTTL')
    end
  end
end
