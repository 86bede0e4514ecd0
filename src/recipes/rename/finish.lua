-- At the source. KEYS: source, private name, journal. ARGV: field, entry.
if redis.call('HGET', KEYS[3], ARGV[1]) ~= ARGV[2] then
  return {'gone'}
end
redis.call('DEL', KEYS[2])
redis.call('HDEL', KEYS[3], ARGV[1])
return {'finished'}
