local lock, owner = KEYS[1], ARGV[1]
if redis.call('HEXISTS', lock, owner) == 0 then
  return nil
end
if redis.call('HINCRBY', lock, owner, -1) > 0 then
  return 0
end
return redis.call('DEL', lock)
