-- Stores a holder's shared value, and keeps the lock.
--
-- For each name: id, version, bytes. Answers 1 if the value is stored, or 0.

local answers = {}
for index = 1, NAMES do
  local name = name_at(index)
  local id, version, bytes = unpack(ARGV, 3 * index + 1, 3 * index + 3)
  -- This deletes nothing, but a script that begins so runs even when memory is full.
  call('HDEL', name.waiters, id)
  local is_holder = unless_wrong_type('HEXISTS', name.lock, id) == 1
  answers[index] = write_value(name.value, version, bytes, is_holder) and 1 or 0
end
return answers
