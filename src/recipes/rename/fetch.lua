-- KEYS: source, the key to read. ARGV: most bytes.
-- For a move that is under way, KEYS[3] is the journal, and its field and entry follow in ARGV.
local is_current = not ARGV[2] or redis.call('HGET', KEYS[3], ARGV[2]) == ARGV[3]
local dump = is_current and redis.call('DUMP', KEYS[2])
if not dump then
  return {'missing'}
end
if #dump > tonumber(ARGV[1]) then
  return {'large', #dump}
end
return {'value', redis.call('PTTL', KEYS[2]), dump}
