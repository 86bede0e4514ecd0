-- ARGV: clock, the most jobs to requeue.
go_on_when_full()
for count = 0, ARGV[2] - 1 do
  local record = redis.call('LINDEX', KEYS[6], -1)
  if not record then
    return count
  end
  local _, head, length = string.find(record, '^%d+:%d+:(%d+):')
  redis.call('LPUSH', KEYS[1], string.sub(record, head + length + 1))
  redis.call('RPOP', KEYS[6])
end
return tonumber(ARGV[2])
