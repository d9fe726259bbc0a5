local lock, owner = KEYS[1], ARGV[1]
return redis.call('GET', lock) == owner and redis.call('DEL', lock)
