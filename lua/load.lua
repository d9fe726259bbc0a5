-- Reads the shared value of one name. Answers nil for a large one, which the client has just read
-- by itself.

return { read_value(KEYS[VALUE + 1]) }
