-- Removes a session, unless it has changed since it was read. A version of 0 removes any.
require_generation(ARGV[1])
local name, read_version = ARGV[2], ARGV[3]
local version, state, keys, entry, parent = unpack(
  redis.call('HMGET', SESSION .. name, 'version', 'state', 'keys', 'entry', 'parent'))
if version and read_version ~= '0' and version ~= read_version then
  return 0
end
for _, each in ipairs(unpacked(keys or '')) do
  redis.call('ZREM', each, entry)
end
for _, each in ipairs(state and {state} or {unpack(ARGV, 4)}) do
  redis.call('ZREM', STATE .. each, name)
end
redis.call('ZREM', CHILDREN .. (parent or ''), name)
redis.call('ZREM', RECENT, name)
redis.call('ZREM', TIMERS, name)
redis.call('DEL', SESSION .. name)
return 1
