-- At the destination. KEYS: the key, the hash of kept keys. ARGV: field, and for a copy its TTL and dump.
-- Notes that the source keeps its value, which must never be brought again. Returns why: 'copy' or 'conflict'.
local why = redis.call('HGET', KEYS[2], ARGV[1])
if why then
  return why
end
-- A full server refuses a script only if its first write adds data.
redis.call('HDEL', KEYS[2], '')
why = 'conflict'
if ARGV[2] and redis.call('EXISTS', KEYS[1]) == 0 then
  redis.call('RESTORE', KEYS[1], ARGV[2], ARGV[3])
  why = 'copy'
end
redis.call('HSET', KEYS[2], ARGV[1], why)
return why
