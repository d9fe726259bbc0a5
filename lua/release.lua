-- Frees or withdraws each attempt, and hands the lock to whoever is next.
--
-- For each name: id; '1' if its role is shared; for how long to refuse a request of this id that
-- is still on its way, or ''; the version of a value to store, or ''; the value's bytes.
-- Answers 1 if it was a holder or, with a value, if that is stored; otherwise 0.

--- A withdrawal can overtake the request that it withdraws.
---@param id string
---@param duration string
local function leave_tombstone(id, duration)
  local now = math.floor(now_micros() / 1000)
  call('ZREMRANGEBYSCORE', WITHDRAWN, '0', digits(now))
  call('ZADD', WITHDRAWN, digits(now + duration), id)
  keep_for(WITHDRAWN, duration)
end

local answers = {}
for index = 1, NAMES do
  local at = 5 * index - 1
  local id, may_be_shared, tombstone, version = ARGV[at], ARGV[at + 1] == '1', ARGV[at + 2], ARGV[at + 3]
  local lock, queue = KEYS[4 * index], KEYS[4 * index + 1]

  -- A script whose first write is a deletion runs even when memory is full.
  local was_holder = remove_holder(lock, id, may_be_shared)
  local succeeded = was_holder
  if version ~= '' then
    succeeded = write_value(KEYS[4 * index + 3], version, ARGV[at + 4], was_holder)
  end
  if not was_holder then
    dequeue(name_at(index), id)
  end
  if tombstone ~= '' then
    leave_tombstone(id, tombstone)
  end

  local is_free = was_holder and not may_be_shared
  if call('EXISTS', queue) == 1 then
    local holders = is_free and { count = 0 } or holders_of(lock)
    if holders then
      serve(name_at(index), holders)
      is_free = holders.count == 0
    end
  end
  if is_free then
    wake_redisson(lock)
  end
  answers[index] = succeeded and 1 or 0
end
return answers
