-- Appends calls to the log, notes amendments beside it, and drops what is too old or too many.
-- A call's number is its place in the two lists, plus the count of all that have been dropped.
local now, age, max_calls, amendments = unpack(cjson.decode(ARGV[1]))
local records, summaries, dropped = PREFIX .. 'calls', PREFIX .. 'summaries', PREFIX .. 'calls-dropped'
local taken_back, ttl, MAX_TAKEN_BACK = PREFIX .. 'taken-back', age + 60000, 10000

local count = redis.call('LLEN', records)
if redis.call('EXISTS', dropped) == 0 or count ~= redis.call('LLEN', summaries) then
  -- Some of the log has been lost. It starts again, with numbers above every cursor that was given out.
  redis.call('SET', dropped, string.format('%d', now * 1000), 'PX', ttl)
  redis.call('UNLINK', records, summaries)
  count = 0
end
local first = tonumber(redis.call('GET', dropped))

for _, amendment in ipairs(amendments) do
  local name, field, value, at = unpack(amendment)
  redis.call('HSET', key('amendments', name), field, value)
  redis.call('PEXPIRE', key('amendments', name), ttl)
  if at ~= cjson.null then
    add(taken_back, at, cjson.encode({name, value, at}), ttl)
    redis.call('ZREMRANGEBYRANK', taken_back, 0, -MAX_TAKEN_BACK - 1)
  end
end

-- After a timeout a batch is offered again, though it may have arrived. Its calls then lead the new one.
local start, last_batch = 2, key('last-batch', string.match(ARGV[2] or '', '^%w*'))
local first_id, last_id = unpack(redis.call('HMGET', last_batch, 'first', 'last'))
for at = 2, first_id == ARGV[2] and #ARGV or 0, 4 do
  start = ARGV[at] == last_id and at + 4 or start
end
if #ARGV > 1 then
  redis.call('HSET', last_batch, 'first', ARGV[2], 'last', ARGV[#ARGV - 3])
  redis.call('PEXPIRE', last_batch, math.min(ttl, 86400000))
end

for at = start, #ARGV, 4 do
  local name, record, summary = unpack(ARGV, at + 1, at + 3)
  redis.call('RPUSH', records, record)
  redis.call('RPUSH', summaries, summary)
  if name ~= '' then
    redis.call('RPUSH', key('calls-of', name), string.format('%d', first + count))
    redis.call('PEXPIRE', key('calls-of', name), ttl)
  end
  count = count + 1
end

for _ = 1, math.min(count, #ARGV + 200) do
  local started, name = unpack(cmsgpack.unpack(redis.call('LINDEX', summaries, 0)))
  if count <= max_calls and started > now - age then
    break
  end
  redis.call('LPOP', records)
  redis.call('LPOP', summaries)
  if name ~= '' and redis.call('LPOP', key('calls-of', name)) and redis.call('EXISTS', key('calls-of', name)) == 0 then
    redis.call('DEL', key('amendments', name))
  end
  redis.call('INCR', dropped)
  count = count - 1
end
for _, name in ipairs({records, summaries, dropped}) do
  redis.call('PEXPIRE', name, ttl)
end
