-- The classic recipe. KEYS: the lock. ARGV: <uuid>:<thread id>, and the lease in milliseconds.
local lock, owner = KEYS[1], ARGV[1]
if redis.call('EXISTS', lock) == 1 and redis.call('HEXISTS', lock, owner) == 0 then
  return 0
end
redis.call('HINCRBY', lock, owner, 1)
redis.call('PEXPIRE', lock, ARGV[2])
return 1
