#!lua flags=allow-oom
-- Gives up dead letters.
--
-- ARGV[2]    the user, or nothing
-- ARGV[3..]  "<token>" for each, or "<token> <version>" to spare one that has died again since
-- Returns    the tokens of those that it gave up, with spaces between
-- Events     discarded
--
-- Uses: queue once states

act_for(ARGV[2])
return (once(function()
  local tokens = {}
  for i = 3, #ARGV do
    local token, version = string.match(ARGV[i], '^(%S*) ?(%d*)')
    local job = load(token) or (redis.call('ZSCORE', DEAD, token) and salvage(token, token))
    -- One that is not stored as a job has a new version at each reading.
    local is_as_seen = job and (version == '' or job.malformed or job.version == tonumber(version))
    if is_as_seen and job.state == 'dead' then
      move(job, 'discarded', 'discarded')
      tokens[#tokens + 1] = token
    end
  end
  return table.concat(tokens, ' ')
end))
