-- Frees or withdraws each attempt, and hands the lock to whoever is next.
--
-- For each name: id; for how long to refuse a request of this id that is still on its way, or '';
-- and 'shared' if its role is, or else '', or 'store' followed by a version and a value.
-- Answers 1 if it was a holder or, with a value, if that is stored; otherwise 0.
--
-- This half takes the holders out. Only if there is more to do does the script go on to
-- `release_busy.lua`.

---@type table[]? the arguments of `finish` for each such name
local unfinished
local answers, at = {}, 4
local has_any_queue = call('EXISTS', unpack(KEYS, QUEUE + 1, WAITERS)) > 0
for index = 1, NAMES do
  local lock, id, tombstone, how = KEYS[LOCK + index], ARGV[at], ARGV[at + 1], ARGV[at + 2]
  at = at + 3

  -- A script whose first write is a deletion runs even when memory is full.
  local was_holder = (unless_wrong_type('HDEL', lock, id, 'distmutex:' .. id) or 0) > 0
  local succeeded = was_holder
  if how == 'store' then
    succeeded = write_value(KEYS[VALUE + index], ARGV[at], ARGV[at + 1], was_holder)
    at = at + 2
  end
  answers[index] = succeeded and 1 or 0

  local has_queue = has_any_queue and (NAMES == 1 or call('EXISTS', KEYS[QUEUE + index]) == 1)
  if was_holder and how ~= 'shared' and tombstone == '' and not has_queue then
    wake_redisson(lock)
  else
    unfinished = unfinished or {}
    unfinished[#unfinished + 1] = { index, id, tombstone, was_holder, how == 'shared', has_queue }
  end
end
if not unfinished then
  return answers
end
