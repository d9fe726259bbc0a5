-- Answers when this run of the server first answered one of our clients, and the time now, both in
-- microseconds.
--
-- KEYS: the marker. ARGV: the operation's name, and what tells this run from all others.
-- Uptime would not do: it includes loading, and the time before the network reaches the server.

local run, since = (call('GET', KEYS[1]) or ''):match('^(%S+) (%d+)$')
if run ~= ARGV[2] or tonumber(since) > now_micros() then
  since = digits(now_micros())
  -- Deleting first lets the script run even when memory is full.
  call('DEL', KEYS[1])
  call('SET', KEYS[1], ARGV[2] .. ' ' .. since)
end
return { tonumber(since), now_micros() }
