-- Returns the generation, the tenants' secret and INFO memory. The first replica to come gives its own two.
local generation, secret, ttl = unpack(ARGV)

-- A server that has restarted, or taken over from another, may hold an older state.
local server = string.match(tostring(redis.pcall('INFO', 'server')), 'run_id:(%w+)') or ''
if redis.call('GET', PREFIX .. 'server') ~= server then
  redis.call('SET', PREFIX .. 'generation', generation, 'PX', ttl)
end
redis.call('SET', PREFIX .. 'server', server, 'PX', ttl)
redis.call('SET', PREFIX .. 'generation', generation, 'PX', ttl, 'NX')
redis.call('SET', PREFIX .. 'secret', secret, 'PX', ttl, 'NX')
local memory = tostring(redis.pcall('INFO', 'memory'))
return {redis.call('GET', PREFIX .. 'generation'), redis.call('GET', PREFIX .. 'secret'), memory}
