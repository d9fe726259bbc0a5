-- Stores a holder's shared value, and keeps the lock.
--
-- For each name: id, version, value. Answers 1 if the value is stored, or 0.

local answers = {}
for index = 1, NAMES do
  local id, version, value = unpack(ARGV, 3 * index + 1, 3 * index + 3)
  -- This deletes nothing, but a script that begins so runs even when memory is full.
  call('HDEL', KEYS[WAITERS + index], id)
  local is_holder = unless_wrong_type('HEXISTS', KEYS[LOCK + index], id) == 1
  answers[index] = write_value(KEYS[VALUE + index], version, value, is_holder) and 1 or 0
end
return answers
