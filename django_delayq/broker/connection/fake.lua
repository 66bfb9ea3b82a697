-- Runs before each script on fakeredis, to make its Lua behave like Redis's.

-- fakeredis has no sha1hex. Scripts only need 40 hexadecimal digits that depend on the text.
function redis.sha1hex(text)
  local digits = ''
  for factor = 257, 265, 2 do
    local sum = factor
    for i = 1, #text do sum = (sum * factor + string.byte(text, i)) % 2147483647 end
    digits = digits .. string.format('%08x', sum)
  end
  return digits
end

-- Its JSON encoder turns an empty table into a list, and escapes different characters than Redis's
-- does, which would affect searches in the stored text.
local ESCAPES = {
  ['"'] = '\\"', ['\\'] = '\\\\', ['/'] = '\\/',
  ['\b'] = '\\b', ['\f'] = '\\f', ['\n'] = '\\n', ['\r'] = '\\r', ['\t'] = '\\t',
}

local function escape(character)
  return ESCAPES[character] or string.format('\\u%04x', string.byte(character))
end

function cjson.encode(value)
  local kind = type(value)
  if kind == 'string' then return '"' .. string.gsub(value, '[%z\1-\31\127"\\/]', escape) .. '"' end
  if kind == 'number' then return string.format('%.14g', value) end
  if kind == 'boolean' then return tostring(value) end
  if kind ~= 'table' then return 'null' end
  local parts = {}
  if #value > 0 then
    for i, item in ipairs(value) do parts[i] = cjson.encode(item) end
    return '[' .. table.concat(parts, ',') .. ']'
  end
  for name, item in pairs(value) do
    parts[#parts + 1] = cjson.encode(tostring(name)) .. ':' .. cjson.encode(item)
  end
  return '{' .. table.concat(parts, ',') .. '}'
end
