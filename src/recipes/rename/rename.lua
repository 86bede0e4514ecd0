-- KEYS: source, destination. ARGV: 'nx' to keep a destination that exists.
if redis.call('EXISTS', KEYS[1]) == 0 then
  return redis.error_reply('ERR no such key')
end
if ARGV[1] == 'nx' and redis.call('EXISTS', KEYS[2]) == 1 then
  return 0
end
return KEYS[1] ~= KEYS[2] and shift() or 1
