-- Returns the number of the last call that it gives, and the calls: records, or only summaries.
-- They are the first `limit` after a number, of all calls or of one session's. With no number, the last.
local list, name, after, limit = PREFIX .. ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local first = tonumber(redis.call('GET', PREFIX .. 'calls-dropped') or 0)

if name == '' then
  local start = math.max(0, after + 1 - first)
  local found = redis.call('LRANGE', list, string.format('%d', start), string.format('%d', start + limit - 1))
  return {#found > 0 and first + start + #found - 1 or after, found}
end

local own, found = key('calls-of', name), {}
local low, high = 0, redis.call('LLEN', own)
if not after then
  low, high, after = math.max(0, high - limit), 0, 0
end
while low < high do
  local middle = math.floor((low + high) / 2)
  if tonumber(redis.call('LINDEX', own, middle)) > math.max(after, first - 1) then
    high = middle
  else
    low = middle + 1
  end
end
for _, number in ipairs(redis.call('LRANGE', own, low, low + limit - 1)) do
  after = tonumber(number)
  found[#found + 1] = after >= first and redis.call('LINDEX', list, string.format('%d', after - first)) or nil
end
return {after, found}
