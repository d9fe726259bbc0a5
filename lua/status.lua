-- Describes each lock. Answers nil for somebody's data, and otherwise
--   {the time in microseconds, the key's remaining milliseconds, {record...}, {waiter...}}
-- where a waiter is <role> <channel> <label>, and a foreign holder's record has no label.

---@param name Name
local function describe(name)
  local holders = holders_of(name.lock)
  if not holders then
    return false
  end
  local holding, waiting = {}, {}
  if holders.foreign then
    holding[1] = foreign_token(holders.foreign) .. ' 0 exclusive - '
  end
  for _, record in pairs(records(name.lock)) do
    holding[#holding + 1] = record
  end
  for _, id in ipairs(call('ZRANGE', name.queue, '0', '-1')) do
    local entry = call('HGET', name.waiters, id)
    if entry and not is_silent(entry) then
      waiting[#waiting + 1] = entry:match('^%d+ %d+ %d+ %d (.*)')
    end
  end
  return { now_micros(), call('PTTL', name.lock), holding, waiting }
end

local answers = {}
for index = 1, NAMES do
  answers[index] = describe(name_at(index))
end
return answers
