--- Stands in for the token that a foreign holder does not have.
---@param field string
local function foreign_token(field)
  return digits(tonumber(redis.sha1hex(field):sub(1, 7), 16) + 1)
end
