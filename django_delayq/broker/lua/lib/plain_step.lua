-- Reads a delivery of one new job that has no extra but `audit`, and perhaps a key. Any other
-- delivery leaves its section here, before Redis has set up the pieces that follow this one.

if #ARGV ~= 5 or not is_epoch_open then return nil end
step_entry, step_name = string.match(ARGV[3], '^enqueue 2 10 %- 0 (([^ ]+).*)')
if not step_entry then return nil end
job_when, job_lane, job_keep, job_task, job_key, job_extras =
  string.match(ARGV[4], '^([^ ]+) ([^ ]+) ([^ ]+) [a-z]+ ([^ \n]+)\n([^\n]*)\n (.*)')
if job_extras ~= '' and not string.find(job_extras or '', '^{"audit": [012]}$') then return nil end
