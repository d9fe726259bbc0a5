-- A shared value is a hash without expiry: `data`, and as `version` the token that wrote it.

--- Versions are too large for Lua's numbers.
---@param a string
---@param b string
local function is_later(a, b)
  return #a > #b or (#a == #b and a > b)
end

--- Returns the version and the bytes, which are empty if there is no value. What is not a value of
--- ours comes back as bytes that do not decode.
---@param key string
---@return string, string
local function read_value(key)
  local value = unless_wrong_type('HMGET', key, 'version', 'data') or { '0' }
  if not (value[1] or value[2]) then
    return call('GET', REMOVED) or '0', ''
  end
  return value[1] or '0', value[2] ~= '' and value[2] or '?'
end

--- Stores `bytes`, or removes the value if they are empty. Returns whether `version` is in effect,
--- which for a repeat it is even though the writer has let go of the lock.
---@param key string
---@param version string
---@param bytes string
---@param is_holder boolean
local function write_value(key, version, bytes, is_holder)
  local stored = unless_wrong_type('HGET', key, 'version')
  local removed = bytes == '' and (call('GET', REMOVED) or '0')
  local is_repeat = (removed and not stored and version == removed) or (not removed and version == stored)
  if not (is_holder or is_repeat) or (stored and is_later(stored, version)) then
    return false
  end
  -- A repeat writes too, since WAIT covers only its own connection's writes.
  if removed then
    call('DEL', key)
    call('SET', REMOVED, is_later(removed, version) and removed or version)
  else
    call('HSET', key, 'version', version, 'data', bytes)
  end
  return true
end
