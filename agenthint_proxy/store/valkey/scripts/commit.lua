-- Stores a session's next version and returns its number, or 0 when the stored one must stay.
-- With `merge`, versions are not compared, and whichever of the two has got further stays.
require_generation(ARGV[1])
local replica, name, data, keys, instructions, state, parent = unpack(ARGV, 2, 8)
local merge, version, call_index, epoch, seen, due, open_here, now, ttl = unpack(cjson.decode(ARGV[9]))
local session = SESSION .. name

local old_version, old_index, old_epoch, old_seen, old_state, old_keys, old_entry, open, filed = unpack(
  redis.call('HMGET', session, 'version', 'call_index', 'epoch', 'seen', 'state', 'keys', 'entry', 'open', 'filed'))
if old_version and not merge and tonumber(old_version) ~= version then
  return 0
end

local function each_has(packed, count)
  for _, each in ipairs(unpacked(packed)) do
    if redis.call('ZCARD', each) ~= count then
      return false
    end
  end
  return true
end

-- A replica that has decided from its own copy says what it took for granted. The time tells the copy
-- from a later session with the same id, whose versions began again at 1.
local copy_seen, its_keys, unused_keys = unpack(ARGV, 10, 12)
if copy_seen and not (tonumber(copy_seen) == tonumber(old_seen) and each_has(its_keys, 1) and each_has(unused_keys, 0)) then
  return 0
end

open = string.gsub(open or '', replica .. '=%d+,', '') .. (open_here > 0 and replica .. '=' .. open_here .. ',' or '')
version = math.max(version, tonumber(old_version or 0)) + 1
epoch = math.max(epoch, tonumber(old_epoch or 0))
if old_version and merge then
  old_index, old_seen = tonumber(old_index), tonumber(old_seen)
  if old_index > call_index or (old_index == call_index and old_seen > seen) then
    redis.call('HSET', session, 'version', version, 'epoch', epoch, 'open', open)
    return 0
  end
end

-- Index keys get a tenth more time than their session, so that most commits need not renew them.
local entry = old_entry
if not entry or string.sub(entry, 1, #instructions) ~= instructions or now - filed > ttl / 10 then
  entry, filed = instructions .. string.format(TIME_FORMAT, now) .. name, now
end
redis.call('HSET', session, 'data', data, 'version', version, 'call_index', call_index, 'epoch', epoch,
  'seen', seen, 'state', state, 'keys', keys, 'entry', entry, 'open', open, 'filed', filed, 'parent', parent)
redis.call('PEXPIRE', session, ttl)

if keys ~= old_keys or entry ~= old_entry then
  local is_same_entry, index_ttl = entry == old_entry, math.ceil(ttl * 1.1)
  for _, each in ipairs(unpacked(old_keys or '', is_same_entry and keys)) do
    redis.call('ZREM', each, old_entry)
  end
  for _, each in ipairs(unpacked(keys, is_same_entry and old_keys)) do
    add(each, 0, entry, index_ttl)
  end
end

if state ~= old_state then
  if old_state then
    redis.call('ZREM', STATE .. old_state, name)
  end
  add(STATE .. state, 0, name, ttl)
end
if parent ~= '' then
  add(CHILDREN .. parent, seen, name, ttl)
end
add(RECENT, seen, name, ttl)
add(TIMERS, due, name, ttl)
return version
