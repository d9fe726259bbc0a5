-- The classic recipe. Answers nil to a stranger, 1 once the lock is free, and otherwise 0.
local lock, owner = KEYS[1], ARGV[1]
if redis.call('HEXISTS', lock, owner) == 0 then
  return nil
elseif redis.call('HINCRBY', lock, owner, -1) > 0 then
  return 0
end
redis.call('DEL', lock)
return 1
