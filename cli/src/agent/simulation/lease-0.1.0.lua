-- Takes one host's report on one limit, and says how many tokens the host may hold.
--
-- A token counts against the limit from when it is handed out. Reports give totals, not changes,
-- so one that is lost or repeated does no harm. Times are milliseconds. The whole state is one
-- value, so a run costs three commands however many hosts there are.

local SILENT_MS = 1000 -- a host's lease has ended, and what it held counts as spent
local GONE_MS = 10000 -- a silent host no longer counts as one of the fleet
local SCARCE_MS = 2000 -- how long one unmet demand keeps idle hosts from holding tokens
local FAIR_PART = 0.8 -- of an equal share, which is kept for a host that asks for it
local TICK_MS = 50 -- between the reports of a busy host
local BUCKET_SLACK_MS = 150 -- of refill beyond the burst, for tokens that are on their way
local WINDOW_ENTRIES = 200
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max

local id, is_window = ARGV[1], ARGV[2] == 'window'
local count, period, burst = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local sent_at, held, admitted = tonumber(ARGV[6]), tonumber(ARGV[7]), tonumber(ARGV[8])
local local_count, want, lot = tonumber(ARGV[9]), tonumber(ARGV[10]), tonumber(ARGV[11])
local was_refused, is_leaving = ARGV[12] == '1', ARGV[13] == '1'

local time = redis.call('TIME')
local wall = time[1] * 1000 + floor(time[2] / 1000)
-- `stamps` and `amounts` are a window's spending, oldest first. `level` is a bucket's tokens.
local last_wall, now, scarce_until, level, stamps, amounts, hosts = wall, 0, 0, burst, {}, {}, {}
local stored = redis.call('GET', KEYS[1])
if stored then
  last_wall, now, scarce_until, level, stamps, amounts, hosts = cmsgpack.unpack(stored)
end
-- Our clock follows the server's forwards only.
local elapsed = max(0, wall - last_wall)
now = now + elapsed
level = min(level + elapsed * count / period, burst + BUCKET_SLACK_MS * count / period)

local function spend(amount, stamp)
  local last, width = #stamps, period / WINDOW_ENTRIES
  if amount <= 0 then
    return
  elseif not is_window then
    level = max(0, level - amount)
  elseif last > 0 and floor(stamp / width) <= floor(stamps[last] / width) then
    stamps[last], amounts[last] = max(stamps[last], stamp), amounts[last] + amount
  else
    stamps[last + 1], amounts[last + 1] = stamp, amount
  end
end

-- A host's record. SERVED is roughly what it admitted in the last period, and UNMET what it lacks.
local ID, SEEN, SENT_AT, HELD, ADMITTED, SERVED, UNMET = 1, 2, 3, 4, 5, 6, 7
local me, fleet = nil, {}
for _, host in ipairs(hosts) do
  local silence = now - host[SEEN]
  if silence > SILENT_MS then
    spend(host[HELD], now - silence + SILENT_MS)
    host[ADMITTED], host[HELD], host[UNMET] = host[ADMITTED] + host[HELD], 0, 0
  end
  if host[ID] == id then
    me = host
  elseif silence <= GONE_MS then
    fleet[#fleet + 1] = host
  end
end
if me and sent_at < me[SENT_AT] then
  return redis.error_reply('ERR a later report from this host has overtaken this one')
end

-- What a stranger admitted on its own counts as far as its local limit still counts it.
local spent = me and max(0, min(admitted - me[ADMITTED], local_count + me[HELD])) or local_count
me = me or { id, now, 0, 0, 0, 0, 0 }
-- It was spent since the last report. To date it from this one would idle a short window's tokens
-- for a tick in each period, so it is dated earlier by up to that, less 1% of the period.
spend(spent, max(me[SEEN], now - max(0, TICK_MS - period / 100)))
local served = me[SERVED] * math.exp((me[SEEN] - now) / period) + spent

local unspent = floor(level)
if is_window then
  local kept_stamps, kept_amounts, kept = {}, {}, 0
  unspent = count
  for at, stamp in ipairs(stamps) do
    if stamp + period > now then
      kept = kept + 1
      kept_stamps[kept], kept_amounts[kept], unspent = stamp, amounts[at], unspent - amounts[at]
    end
  end
  stamps, amounts = kept_stamps, kept_amounts
end

-- Tokens go to whoever asks, but for those kept for hosts that have had less than this one.
local size = #fleet + 1
local free, owed, fair = unspent, 0, FAIR_PART * count / size
for _, host in ipairs(fleet) do
  free = free - host[HELD]
  if host[UNMET] > 0 and host[SERVED] < min(fair, served) then
    owed = owed + min(host[UNMET], ceil(fair - host[SERVED]))
  end
end
local own = min(held, me[HELD])
local need = min(want, max(lot, ceil(max(count, burst) / size)))
local target = need
if now < scarce_until then
  -- A token in stock is one that a refused call elsewhere cannot have.
  target = min(need, max(lot, ceil(need * 2 / 3)))
else
  -- A reserve lets a host's first calls pass without waiting for a report.
  target = max(need, ceil(unspent / (2 * size)))
end
local allowed = is_leaving and 0 or max(0, min(target, free, max(own, free - owed)))
if allowed < lot then
  -- Too few for any call, and they might complete another host's lot.
  allowed = 0
end
if was_refused and allowed < target and allowed < need then
  scarce_until = now + SCARCE_MS
end

-- When a lot should be free, and when to report next: just as tokens leave the window, if that is
-- about a tick from now.
local ready_in, report_in = 0, nil
if not is_window then
  ready_in = count > 0 and ceil(max(0, lot - free) * period / count) or 0
elseif allowed < target then
  local coming = free
  for at, stamp in ipairs(stamps) do
    local wait = ceil(stamp + period - now)
    if coming < lot then
      coming, ready_in = coming + amounts[at], wait
    end
    if not report_in and wait >= 0.9 * TICK_MS and wait <= 1.4 * TICK_MS then
      report_in = wait
    end
  end
end

-- Tokens that the host is told to give up stay its own until it reports that it has.
local unmet = min(target, need, max(0, min(target, need) - allowed + spent))
fleet[size] = { id, now, sent_at, max(allowed, own), admitted, served, unmet }
local memory = is_window and period or (count > 0 and burst * period / count or 0)
redis.call(
  'SET', KEYS[1], cmsgpack.pack(wall, now, scarce_until, level, stamps, amounts, fleet),
  'PX', string.format('%.0f', memory + 6 * GONE_MS))
return { allowed, size, ready_in, report_in or TICK_MS }
