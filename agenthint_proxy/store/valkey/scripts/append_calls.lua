-- Appends calls to the log, and drops those that are too old or too many. Only Valkey's clock says how old.
-- `calls.py` describes the two sets. A call comes with its serial and time only if it has them already.
local age, max_calls = tonumber(ARGV[1]), tonumber(ARGV[2])
local seconds, microseconds = unpack(redis.call('TIME'))
local now = seconds * 1000 + math.floor(microseconds / 1000)

local function digits(number)
  return string.format('%0' .. DIGITS .. 'd', number)
end

local serial = tonumber(redis.call('ZRANGE', RECORDS, -1, -1, 'WITHSCORES')[2])
if not serial then
  -- A new log starts above every cursor that an earlier one gave out.
  serial = ARGV[3] == '0' and now * 1000 or 0
  redis.call('UNLINK', SUMMARIES)
end

for at = 3, #ARGV, 5 do
  local own_serial, own_time, owner, record, summary = unpack(ARGV, at, at + 4)
  local next_serial = math.max(serial + 1, tonumber(own_serial))
  -- After a timeout a batch is offered again, though it may have arrived.
  if redis.call('ZADD', RECORDS, 'NX', digits(next_serial), owner .. record) == 1 then
    serial = next_serial
    local time = own_time == '0' and now or math.min(now, tonumber(own_time))
    redis.call('ZADD', SUMMARIES, 0, owner .. digits(serial) .. digits(time) .. summary)
  end
end

local count = redis.call('ZCARD', RECORDS)
for _ = 1, math.min(count, #ARGV + 200) do
  local record, oldest = unpack(redis.call('ZRANGE', RECORDS, 0, 0, 'WITHSCORES'))
  local start = string.sub(record, 1, OWNER_SIZE) .. digits(tonumber(oldest))
  local entry = redis.call('ZRANGEBYLEX', SUMMARIES, '[' .. start, '(' .. start .. '\255')[1]
  if entry and count <= max_calls and tonumber(string.sub(entry, #start + 1, #start + DIGITS)) > now - age then
    break
  end
  redis.call('ZREM', RECORDS, record)
  redis.call('ZREM', SUMMARIES, entry or '')
  count = count - 1
end
redis.call('PEXPIRE', RECORDS, age + GRACE_MS)
redis.call('PEXPIRE', SUMMARIES, age + GRACE_MS)
