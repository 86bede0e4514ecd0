-- At the destination. KEYS: destination, tickets. ARGV: id, entry, 'nx' or '', how many other tickets to show.
if ARGV[3] == 'nx' and redis.call('EXISTS', KEYS[1]) == 1 then
  return {'exists'}
end
local others = ARGV[4] ~= '0' and redis.call('HRANDFIELD', KEYS[2], ARGV[4], 'WITHVALUES')
local opened = redis.pcall('HSET', KEYS[2], ARGV[1], 'p' .. ARGV[2])
return type(opened) == 'table' and opened or {'open', others}
