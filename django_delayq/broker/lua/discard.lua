#!lua flags=allow-oom
-- Gives up dead letters.
--
-- ARGV[2..]  a token each
-- Returns    how many were dead letters, as text
-- Events     discarded
--
-- Uses: queue once states

return (once(function()
  local count = 0
  for i = 2, #ARGV do
    local token = ARGV[i]
    local job = load(token) or (redis.call('ZSCORE', DEAD, token) and salvage(token, token))
    if job and job.state == 'dead' then
      move(job, 'discarded', 'discarded')
      count = count + 1
    end
  end
  return tostring(count)
end))
