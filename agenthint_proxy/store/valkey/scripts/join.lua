-- Returns the generation, the tenants' secret and INFO memory. The first replica to come gives its own two.
local generation, secret, ttl = unpack(ARGV)

-- A server that has restarted, or taken over from another, may hold an older state.
local server = string.match(tostring(redis.pcall('INFO', 'server')), 'run_id:(%w+)') or ''
if redis.call('GET', SERVER) ~= server then
  redis.call('SET', GENERATION, generation, 'PX', ttl)
end
redis.call('SET', SERVER, server, 'PX', ttl)
redis.call('SET', GENERATION, generation, 'PX', ttl, 'NX')
redis.call('SET', SECRET, secret, 'PX', ttl, 'NX')
local memory = tostring(redis.pcall('INFO', 'memory'))
return {redis.call('GET', GENERATION), redis.call('GET', SECRET), memory}
