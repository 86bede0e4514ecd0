-- ARGV: clock, new token, visibility timeout, max attempts, a token to acknowledge first or ''.
-- Returns {attempts, payload}, or the microseconds until a job falls due (-1 for never).
if ARGV[5] ~= '' and redis.call('ZREM', KEYS[3], ARGV[5]) == 1 then
  redis.call('HDEL', KEYS[5], ARGV[5])
end
local time, soonest = now(), -1

local function due(first)
  local wait = first[1] and first[2] - time
  if wait and wait > 0 and (soonest < 0 or wait < soonest) then
    soonest = wait
  end
  return wait and wait <= 0 and first[1]
end

local function claim(attempts, payload)
  local result = redis.pcall('HSET', KEYS[5], ARGV[2], attempts .. ':' .. payload)
  if type(result) ~= 'table' then
    result = redis.pcall('ZADD', KEYS[3], whole(time + ARGV[3]), ARGV[2])
  end
  return type(result) == 'table' and result or {attempts, payload}
end

local expired = due(redis.call('ZRANGE', KEYS[3], 0, 0, 'WITHSCORES'))
local id = expired or due(redis.call('ZRANGE', KEYS[4], 0, 0, 'WITHSCORES'))
if id then
  go_on_when_full()
  local attempts, payload = read(id)
  if expired and attempts and attempts >= tonumber(ARGV[4]) then
    bury(id, 'the claim expired: the worker died or took longer than visibility_timeout')
    return 0
  end
  local job = attempts and claim(attempts + 1, payload) or 0
  if job == 0 or not job.err then
    redis.call('HDEL', KEYS[5], id)
    redis.call('ZREM', KEYS[3], id)
    redis.call('ZREM', KEYS[4], id)
  end
  return job
end

local payload = redis.call('RPOP', KEYS[2]) or redis.call('RPOP', KEYS[1])
if not payload then
  return soonest
end
local job = claim(1, payload)
if job.err then
  redis.call('RPUSH', KEYS[1], payload)
end
return job
