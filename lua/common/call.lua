-- The calling convention of every script that works on several names at once.
--
-- KEYS: tokens, removed, withdrawn; then each name's lock, each one's queue, waiters, and value.
-- A script for one name may have one more: that of a command which was sent just before it.
-- ARGV: the operation's name, flags, the caller's channel; then the operation's own for each name.
-- The answer has one entry for each name.

local KEYS, ARGV = KEYS, ARGV
local TOKENS, REMOVED, WITHDRAWN = KEYS[1], KEYS[2], KEYS[3]
local NAMES = math.floor((#KEYS - 3) / 4)

-- The keys of the name at `index` are KEYS[LOCK + index] and so on.
local LOCK, QUEUE, WAITERS, VALUE = 3, 3 + NAMES, 3 + 2 * NAMES, 3 + 3 * NAMES

-- During the grace after a restart, holders are still taking their locks back: grant nothing.
local IN_GRACE = ARGV[2] ~= '' and ARGV[2]:find('grace')
local IS_SHARDED = ARGV[2] ~= '' and ARGV[2]:find('sharded')
local PUBLISH = IS_SHARDED and 'SPUBLISH' or 'PUBLISH'
