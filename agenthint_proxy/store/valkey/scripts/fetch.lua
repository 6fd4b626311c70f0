-- Returns the sessions that are named or stand under the index keys, and which stand under which.
require_generation(ARGV[1])
local replica, instructions, keys = ARGV[2], ARGV[3], unpacked(ARGV[4])
local MAX_SESSIONS, BATCH = 96, 32

-- A killed replica's subscription ends at once. One whose machine has gone stops saying that it is alive.
local alive = {}
local function is_alive(other)
  if alive[other] == nil then
    local name = REPLICA .. other
    alive[other] = redis.call('EXISTS', name) == 1 and redis.call('PUBSUB', 'NUMSUB', name)[2] > 0
  end
  return alive[other]
end

local rows, loaded = {}, {}
local function load(name)
  if loaded[name] == nil and #rows < MAX_SESSIONS then
    local row = redis.call('HMGET', SESSION .. name, 'data', 'version', 'epoch', 'open')
    loaded[name] = row[1] and true
    if row[1] then
      local open_elsewhere = 0
      for other, count in string.gmatch(row[4], '(%w+)=(%d+)') do
        if other ~= replica and is_alive(other) then
          open_elsewhere = open_elsewhere + count
        end
      end
      rows[#rows + 1] = {name, row[1], tonumber(row[2]), tonumber(row[3]), open_elsewhere}
    end
  end
  return loaded[name]
end

-- Of many entries: the newest with these instructions, with this system prompt, and a few others.
local function entries_of(name)
  local any = redis.call('ZRANGE', name, 0, NEWEST)
  if #any <= NEWEST then
    return any
  end
  local entries = {}
  for _, start in ipairs({instructions, string.sub(instructions, 1, KEY_SIZE), ''}) do
    local last = '[' .. start .. string.rep('\255', NAME_START)
    for _, entry in ipairs(redis.call('ZREVRANGEBYLEX', name, last, '[' .. start, 'LIMIT', 0, NEWEST)) do
      entries[#entries + 1] = entry
    end
  end
  return entries
end

for at = 5, #ARGV do
  load(ARGV[at])
end

-- Nearly all of a text's phrases are nobody's, so they are ruled out in batches.
local hits = {}
for first = 1, #keys, BATCH do
  local last = math.min(first + BATCH - 1, #keys)
  if redis.call('EXISTS', unpack(keys, first, last)) > 0 then
    for at = first, last do
      local entries = entries_of(keys[at])
      hits[#hits + 1] = #entries > 0 and {at, entries} or nil
    end
  end
end

table.sort(hits, function(one, other) return #one[2] < #other[2] end) -- the most telling keys first
for _, hit in ipairs(hits) do
  local names = {}
  for _, entry in ipairs(hit[2]) do
    local name = string.sub(entry, NAME_START)
    if load(name) then
      names[#names + 1] = name
    elseif loaded[name] == false then
      redis.call('ZREM', keys[hit[1]], entry) -- its session has expired
    end
  end
  hit[2] = names
end
return {rows, hits}
