-- Returns the sessions whose timers are due, and the least recently used of those past the limit.
-- Due timers are put off for a while, so that other replicas leave them alone unless this one dies.
require_generation(ARGV[1])
local now, until_time, max_sessions, count = unpack(ARGV, 2)
local due = redis.call('ZRANGEBYSCORE', TIMERS, '-inf', now, 'LIMIT', 0, count)
for _, name in ipairs(due) do
  redis.call('ZADD', TIMERS, until_time, name)
end
local excess = math.min(redis.call('ZCARD', RECENT) - max_sessions, tonumber(count))
return {due, excess > 0 and redis.call('ZRANGE', RECENT, 0, excess - 1) or {}}
