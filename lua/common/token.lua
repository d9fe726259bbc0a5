--- Never repeats: the counter covers a clock that goes back, and the clock a counter that is lost.
---@return string
local function next_token()
  local token = digits(now_micros())
  local last = call('SET', TOKENS, token, 'GET')
  if last and tonumber(last) >= micros then
    token = digits(last + 1)
    call('SET', TOKENS, token)
  end
  return token
end
