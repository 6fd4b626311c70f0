-- Stands before every other script. docs/replicas.md lists the keys.
local PREFIX, KEY_SIZE = 'agenthint:1:', 8

local function key(kind, name)
  return PREFIX .. kind .. ':' .. name
end

-- A replica that has joined another generation must first bring back what it knows.
local function require_generation(generation)
  if redis.call('GET', PREFIX .. 'generation') ~= generation then
    error({err = 'EMPTIED'})
  end
end

-- The index keys that are packed into one string, in order and as a set.
local function unpacked(packed)
  local list, set = {}, {}
  for at = 1, #packed, KEY_SIZE do
    local name = key('index', string.sub(packed, at, at + KEY_SIZE - 1))
    list[#list + 1], set[name] = name, true
  end
  return list, set
end

local function add(name, score, member, ttl)
  if redis.call('ZADD', name, score, member) == 1 then
    redis.call('PEXPIRE', name, ttl)
  end
end

