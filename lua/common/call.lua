-- The calling convention of every script that works on several names at once.
--
-- KEYS: tokens, withdrawn, removed; then for each name: lock, queue, waiters, value.
-- ARGV: the operation's name, flags, the caller's channel; then the operation's own for each name.
-- The answer has one entry for each name.

local TOKENS, WITHDRAWN, REMOVED = KEYS[1], KEYS[2], KEYS[3]
local NAMES = (#KEYS - 3) / 4

-- During the grace after a restart, holders are still taking their locks back: grant nothing.
local IN_GRACE = ARGV[2] == 'grace' or ARGV[2] == 'sharded grace'
local IS_SHARDED = ARGV[2] == 'sharded' or ARGV[2] == 'sharded grace'

---@class Name
---@field lock string
---@field queue string
---@field waiters string
---@field value string

---@param index integer
---@return Name
local function name_at(index)
  local at = 4 * index
  return { lock = KEYS[at], queue = KEYS[at + 1], waiters = KEYS[at + 2], value = KEYS[at + 3] }
end

--- Never repeats: the counter covers a clock that goes back, and the clock a counter that is lost.
---@return string
local function next_token()
  local token = digits(now_micros())
  local last = call('SET', TOKENS, token, 'GET')
  if last and tonumber(last) >= now_micros() then
    token = digits(last + 1)
    call('SET', TOKENS, token)
  end
  return token
end
