-- Stands before every other script, after the constants that `link.py` gives them.

-- An index entry is the instructions, a time of 12 digits, and the session's name.
local TIME_FORMAT, NAME_START = '%012x', 2 * KEY_SIZE + 12 + 1

-- A replica that has joined another generation must first bring back what it knows.
local function require_generation(generation)
  if redis.call('GET', GENERATION) ~= generation then
    error({err = EMPTIED})
  end
end

-- The index keys that are packed into one string, but for those that `except` has too.
local function unpacked(packed, except)
  local list, sub, find = {}, string.sub, string.find
  for at = 1, #packed, KEY_SIZE do
    local hash = sub(packed, at, at + KEY_SIZE - 1)
    if not (except and find(except, hash, 1, true)) then
      list[#list + 1] = INDEX .. hash
    end
  end
  return list
end

local function add(name, score, member, ttl)
  if redis.call('ZADD', name, score, member) == 1 then
    redis.call('PEXPIRE', name, ttl)
  end
end

