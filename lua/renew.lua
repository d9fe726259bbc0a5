-- Extends each hold, or during the grace after a restart takes it back.
--
-- KEYS are the locks alone: a script with one key still runs while its slot migrates.
-- ARGV: the operation's name, flags, the caller's channel; then for each lock: id, lease, token,
-- count, role, label, and '1' if the caller's lease is valid. Answers 1 if it holds, or 0.

--- Makes way for a holder that the server has forgotten. Of two that cannot hold together, the
--- lower token is a leftover from a snapshot.
---@param lock string
---@param token string
---@param role string
local function make_way(lock, token, role)
  local holders = holders_of(lock)
  if not holders or holders.foreign then
    return false
  elseif holders.count == 0 or (role == holders.role and capacity(role) > 1) then
    return true
  end
  for _, record in pairs(records(lock)) do
    if tonumber(record:match('^%d+')) > tonumber(token) then
      return false
    end
  end
  call('DEL', lock)
  return true
end

-- By the server's clock: a request that was delayed past the grace may have missed another holder.
local grace_ends = tonumber(ARGV[2]:match('grace (%d+)'))
local in_grace = grace_ends and now_micros() < grace_ends
local answers = {}
for index, lock in ipairs(KEYS) do
  local id, lease, token, count, role, label, is_valid = unpack(ARGV, 7 * index - 3, 7 * index + 3)
  local who = role .. ' ' .. ARGV[3] .. ' ' .. label
  local record = unless_wrong_type('HGET', lock, RECORD .. id)
  answers[index] = 1
  if record and record:match('^%d+') == token then
    -- PEXPIRE goes first: the script then runs even when memory is full.
    keep_for(lock, lease)
    write_holder(lock, id, count, token, lease, who, record)
  elseif in_grace and is_valid == '1' and make_way(lock, token, role) then
    call('HDEL', lock, id)
    write_holder(lock, id, count, token, lease, who)
    keep_for(lock, lease)
  else
    answers[index] = 0
  end
end
return answers
