-- The start of every script: reads META and the clock, and refuses a caller of another format or
-- installation.
--
-- KEYS[1]  <prefix>:{<queue>}:meta. The other keys share its hash tag and are derived from it.
-- ARGV[1]  "<audit level> <audit backlog> <client> <number> <token> <route>". <client> and
--          <number> identify a write (lib/once.lua). <token> is the caller's installation, "-" if
--          unknown, or "*" for a script open to all. <route> is a hash of its database settings.

FORMAT = '1'

META = KEYS[1]
BASE = string.sub(META, 1, -#'meta' - 1)

audit_level, audit_backlog, client, number, caller_token, route =
  string.match(ARGV[1], '([^ ]+) ([0-9]+) ([^ ]+) ([0-9]+) ([^ ]+) ([^ ]+)')

local names = { 'format', 'epoch', 'installation', route, 'audited' }
local function ask_for(name)
  names[#names + 1] = name
  return #names
end
-- Each holds its field's index until META is read. connection/scripts.py drops the unused ones.
stored = ask_for('stored')
term = ask_for('term')
primary = ask_for('primary')
paused = ask_for('paused')
any_prerequisites = ask_for('watched') -- whether any job here was ever a prerequisite
indexes_in_doubt = ask_for('doubted') -- see doubt_indexes() in lib/indexes.lua
lost_at = ask_for('lost_at')
has_group_limits = ask_for('grouped') -- see lib/groups.lua
standby_until = ask_for('standby') -- see wake_one() in lib/queue.lua

local fields = redis.call('HMGET', META, unpack(names))
stored_format, epoch, installation, token_of_route, audited = unpack(fields)
stored = fields[stored] or '0-0'
term = fields[term]
primary = fields[primary]
paused = fields[paused]
any_prerequisites = fields[any_prerequisites]
indexes_in_doubt = fields[indexes_in_doubt]
lost_at = fields[lost_at]
has_group_limits = fields[has_group_limits]
standby_until = fields[standby_until]
if stored_format and stored_format ~= FORMAT then
  return redis.error_reply('FORMAT ' .. stored_format)
end

-- A caller without a token passes if a caller with the token has had the same database settings.
local shown = caller_token == '-' and token_of_route or caller_token
if installation and shown ~= '*' and shown ~= installation then
  return redis.error_reply('FOREIGN installation')
end

-- Whether open_epoch() in lib/queue.lua has nothing to do, so that a shortcut may leave it out.
is_epoch_open = epoch and (#caller_token == 1 or installation and token_of_route == caller_token)

local time = redis.pcall('TIME')
if time.err then return redis.error_reply('DENIED TIME ' .. time.err) end
now_micros = time[1] * 1000000 + time[2]
now = math.floor(now_micros / 1000)
