--- Redisson's waiters sleep out the lease unless they hear this.
---@param lock string
local function wake_redisson(lock)
  local is_tagged = lock:find('{', 1, true)
  redis.pcall(PUBLISH, is_tagged and 'redisson_lock__channel:' .. lock
    or 'redisson_lock__channel:{' .. lock .. '}', '0')
end
