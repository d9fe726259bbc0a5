-- The lock is a hash that expires with its last lease. For each holder it has
--   <id>            -> the hold count, as the classic recipe and Redisson keep it
--   distmutex:<id>  -> <token> <end of lease, or 0 if that is the key's> <role> <channel> <label>
-- and while readers or permits share it
--   distmutex:      -> <role> <a time before which no lease ends>
-- Times are in milliseconds.

local RECORD = 'distmutex:'

---@class Holders
---@field count integer
---@field role string?
---@field ttl number? milliseconds until a lease may end
---@field foreign string? the field of a holder that has no record

--- How many of `role` may hold at once.
---@param role string
---@return number
local function capacity(role)
  return role == 'read' and math.huge or tonumber(role:match('^permit(%d+)')) or 1
end

---@param role string
local function is_shared(role)
  return role == 'read' or role:sub(1, 6) == 'permit'
end

--- The records in a lock, by id.
---@param lock string
---@return table<string, string>
local function records(lock)
  local fields, found = call('HGETALL', lock), {}
  for at = 1, #fields, 2 do
    local id = fields[at]:match('^distmutex:(.+)')
    if id then
      found[id] = fields[at + 1]
    end
  end
  return found
end

--- Drops the shared holders whose leases have ended. Returns the count and the next end.
---@param lock string
---@param role string
---@param now number
local function sweep(lock, role, now)
  local count, earliest = 0, math.huge
  for id, record in pairs(records(lock)) do
    local ends = tonumber(record:match('^%d+ (%d+)'))
    if ends < now then
      call('HDEL', lock, id, RECORD .. id)
    else
      count, earliest = count + 1, math.min(earliest, ends)
    end
  end
  if count == 0 then
    call('DEL', lock)
    return 0, now
  end
  call('HSET', lock, RECORD, role .. ' ' .. digits(earliest))
  return count, earliest
end

--- Answers nil if the key is somebody's data.
---@param lock string
---@return Holders?
local function holders_of(lock)
  local size = unless_wrong_type('HLEN', lock)
  if size == 0 or not size then
    return size and { count = 0 }
  end
  local ttl = call('PTTL', lock)
  if ttl < 0 then
    return nil
  elseif size == 1 then
    local field = call('HGETALL', lock)
    local is_recipe = field[1]:find('.:.') and field[2]:find('^%d+$')
    return is_recipe and { count = 1, role = 'exclusive', ttl = ttl, foreign = field[1] } or nil
  elseif size == 2 then
    local _, record = next(records(lock))
    local role = record and record:match('^%d+ 0 (%S+)')
    return role and { count = 1, role = role, ttl = ttl }
  end
  local role, earliest = (call('HGET', lock, RECORD) or ''):match('^(%S+) (%d+)$')
  if not role then
    return nil
  end
  local count, now = (size - 1) / 2, now_micros() / 1000
  if tonumber(earliest) < now then
    count, earliest = sweep(lock, role, now)
  end
  return { count = count, role = count > 0 and role or nil, ttl = earliest - now }
end

--- Makes the key last at least `lease`. A late packet must never shorten it.
---@param lock string
---@param lease string
local function keep_for(lock, lease)
  local ttl = call('PTTL', lock)
  call('PEXPIRE', lock, ttl < tonumber(lease) and lease or digits(ttl + 1))
end

--- Writes a holder's fields. The count is set, never added to, so that a repeat changes nothing.
---@param lock string
---@param id string
---@param count string
---@param token string
---@param lease string
---@param who string role, channel and label
---@param record string? what it had before
local function write_holder(lock, id, count, token, lease, who, record)
  local role = who:match('^%S+')
  if is_shared(role) then
    local ends = math.ceil(now_micros() / 1000) + lease
    ends = math.max(ends, record and tonumber(record:match('^%d+ (%d+)')) or 0)
    local earliest = tonumber((call('HGET', lock, RECORD) or ''):match('%d+$')) or ends
    call('HSET', lock, id, count, RECORD .. id, token .. ' ' .. digits(ends) .. ' ' .. who,
      RECORD, role .. ' ' .. digits(math.min(earliest, ends)))
  else
    call('HSET', lock, id, count, RECORD .. id, token .. ' 0 ' .. who)
  end
end

--- After a holder's fields are gone: the field that shared holders have in common goes with the last.
---@param lock string
local function drop_if_unshared(lock)
  if call('HLEN', lock) == 1 then
    call('DEL', lock)
  end
end
