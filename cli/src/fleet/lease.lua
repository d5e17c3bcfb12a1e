-- Takes one host's report on one limit, and says how many tokens the host may hold.
--
-- A token counts against the limit from when it is handed out until it is reported spent or given
-- back. Reports give totals, not changes, so one that is lost or repeated does no harm. Times are
-- milliseconds. The whole state is one value, and a run reads one host's record of it.

local GONE_MS = 10000 -- a silent host no longer counts as one of the fleet
local SWEEP_MS = 500 -- between the looks at every host's record
local SCARCE_MS = 2000 -- how long one unmet demand keeps idle hosts from holding tokens
local RESERVE_MS = 10000 -- of the rate, which is the most that idle hosts hold between them
local RESERVE_PART = 0.02 -- of what is unspent, if that is more
local SHORT_TERM_MS = 1000 -- of a lease whose host reports several times a second
local FAIR_PART = 0.8 -- of an equal share, which is kept for a host that asks for it
local TICK_MS = 50 -- between the reports of a busy host
local MAX_GAP_MS = 500 -- between them, when the host or the network is slow
local EXCHANGE_MS = $TIMEOUT_MS -- from a report to its answer, at most; limits.rs fills it in
local BUCKET_SLACK_MS = 150 -- of refill beyond the burst, for tokens that are on their way
local MAX_IDLE_MS = 5 -- for each token of a window, which is the most time in stock that is made up for
local WINDOW_ENTRIES = 100 -- a token comes back late by half of one, on average
local MAX_GONE = 100 -- records of hosts that may yet return
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max

local id, count, period, burst, sent_at, term, held, admitted, admitted_age, unheard, heard_at, recalled, refund,
  refund_age, want, peak, lot, was_refused, is_leaving, may_join, wants_window =
  struct.unpack('<c8ddddddddddddddddBBBB', ARGV[1])
local own_marks, recalled_marks = ARGV[2], ARGV[3]
local is_window = burst == 0
local own_capacity = is_window and count or burst

local time = redis.call('TIME')
local wall = time[1] * 1000 + floor(time[2] / 1000)
-- `stamps` and `amounts` are a window's spending, oldest first. `level` is a bucket's tokens.
local last_wall, now, scarce_until, level, stamps, amounts, holders = wall, 0, 0, burst, {}, {}, {}
local stored = redis.call('GET', KEYS[1])
if stored then
  last_wall, now, scarce_until, level, stamps, amounts, holders = cmsgpack.unpack(stored)
end
-- Our clock follows the server's forwards only.
local elapsed = max(0, wall - last_wall)
now = now + elapsed

-- Agents of 0.1.0 share this state during an upgrade. Each is a holder of its own, and takes the
-- pool of all later agents for one more.
local ID, SEEN, HELD, ADMITTED = 1, 2, 4, 5
local RECORDS, SIZE, ASKED, CLAIMED, SWEPT, NEEDIEST, NEEDIEST_SERVED, NEEDIEST_CLAIM, IDLE =
  8, 9, 10, 11, 12, 13, 14, 15, 16
local TIGHTEST, WAITER, WAITS_UNTIL, LOSS_AT, BEFORE_LOSS, KNOWN_AT = 17, 18, 19, 20, 21, 22
-- A total of the window's refunds, and the last time that the total may have been lost.
local REFUNDED, REFUNDED_SINCE = 23, 24
local pool
for _, holder in ipairs(holders) do
  pool = holder[ID] == 'pool' and holder or pool
end
pool = pool or { 'pool', now, 0, 0, 0, 0, 0, '', 0, 0, 0, now, '', 0, 0, 0, false, '', 0 }
pool[REFUNDED], pool[REFUNDED_SINCE] = pool[REFUNDED] or 0, pool[REFUNDED_SINCE] or 0

-- While hosts differ on the limit, as in a rollout, all go by the tightest. Otherwise the hosts that
-- have it would always find it spent.
local SETTINGS, is_tightest = '<c8dddd', true
if pool[TIGHTEST] then
  local host, ends, its_count, its_period, its_burst = struct.unpack(SETTINGS, pool[TIGHTEST])
  local margin = count * its_period - its_count * period
  margin = margin ~= 0 and margin or own_capacity - (is_window and its_count or its_burst)
  if host ~= id and now < ends and margin > 0 then
    count, period, burst, is_tightest = its_count, its_period, its_burst, false
  end
end
if is_tightest then
  pool[TIGHTEST] = struct.pack(SETTINGS, id, is_leaving == 1 and now or now + term, count, period, burst)
end
local rate, capacity = count / period, is_window and count or burst
-- How long a spent token matters.
local memory = is_window and period or (count > 0 and burst / rate or 0)
level = min(level + elapsed * rate, burst + BUCKET_SLACK_MS * rate)

local function spend(amount, stamp)
  if amount <= 0 then
    return
  elseif not is_window then
    level = level - amount
    return
  end
  local at, width = #stamps, period / WINDOW_ENTRIES
  local slot = floor(stamp / width)
  while at > 0 and floor(stamps[at] / width) > slot do
    at = at - 1
  end
  if at > 0 and floor(stamps[at] / width) == slot then
    stamps[at], amounts[at] = max(stamps[at], stamp), amounts[at] + amount
  else
    table.insert(stamps, at + 1, stamp)
    table.insert(amounts, at + 1, amount)
  end
end

-- Spends calls that may be old, and returns the part that still counts. Each mark says that all but
-- `younger` of them are at least `age` old.
local function spend_late(amount, stamp, marks)
  local done = 0
  for at = 1, #marks, 16 do
    local age, younger = struct.unpack('<dd', marks, at)
    younger = max(done, min(younger, amount))
    spend(younger - done, stamp)
    done, stamp = younger, min(stamp, now - age)
    if stamp + period <= now then
      return done
    end
  end
  spend(amount - done, stamp)
  return amount
end

local kept, held_outside = {}, 0
for _, holder in ipairs(holders) do
  if holder ~= pool then
    if now - holder[SEEN] > 1000 then
      spend(holder[HELD], now)
      holder[ADMITTED], holder[HELD] = holder[ADMITTED] + holder[HELD], 0
    end
    if now - holder[SEEN] <= GONE_MS then
      kept[#kept + 1], held_outside = holder, held_outside + holder[HELD]
    end
  end
end

-- A host's record: its id, when it was seen, the time and total of its report, the tokens that it
-- holds, asked for and has a claim to, roughly what it admitted in a period, and its lease's term.
local RECORD, RECORD_BYTES = '<c8dddI4I4I4fH', 50

local function note_claim(host, served, claim)
  if claim > 0 and (pool[NEEDIEST_CLAIM] == 0 or served < pool[NEEDIEST_SERVED]) then
    pool[NEEDIEST], pool[NEEDIEST_SERVED], pool[NEEDIEST_CLAIM] = host, served, claim
  end
  pool[CLAIMED] = pool[CLAIMED] + claim
end

-- A silent host keeps its stock for as long as that would count had it been spent, so the stock is
-- not lost if the host returns, and not given out twice if it was spent.
if now - pool[SWEPT] >= SWEEP_MS then
  local records, swept = pool[RECORDS], {}
  local surplus = #records / RECORD_BYTES - pool[SIZE] - MAX_GONE
  pool[HELD], pool[SIZE], pool[ASKED], pool[CLAIMED], pool[NEEDIEST_CLAIM] = 0, 0, 0, 0, 0
  for at = 1, #records, RECORD_BYTES do
    local host, seen, at_ms, total, stock, asked, claim, served, host_term =
      struct.unpack(RECORD, records, at)
    local silence = now - seen
    local is_past = silence > host_term + memory
    local is_dropped = silence > GONE_MS and (is_past or surplus > 0)
    if silence <= host_term then
      swept[#swept + 1] = records:sub(at, at + RECORD_BYTES - 1)
      pool[ASKED] = pool[ASKED] + asked
      note_claim(host, served, claim)
    else
      if is_past or is_dropped then
        spend((is_window and is_past) and 0 or stock, now)
        total, stock = total + stock, 0
      end
      if is_dropped then
        surplus = surplus - 1
      else
        swept[#swept + 1] = struct.pack(RECORD, host, seen, at_ms, total, stock, 0, 0, served, host_term)
      end
    end
    pool[HELD], pool[SIZE] = pool[HELD] + stock, pool[SIZE] + (silence <= GONE_MS and 1 or 0)
  end
  pool[RECORDS], pool[SWEPT] = table.concat(swept), now
end

local records = pool[RECORDS]
local place = records:find(id, 1, true)
local spent, served, own, is_counted, gap = unheard, 0, 0, false, TICK_MS
local _, seen, last_sent_at, total, stock, asked, claim, was_served, last_term
if place then
  _, seen, last_sent_at, total, stock, asked, claim, was_served, last_term = struct.unpack(RECORD, records, place)
  served, is_counted = was_served * math.exp((seen - now) / period), pool[SWEPT] - seen <= GONE_MS
  pool[HELD], pool[ASKED], pool[CLAIMED] = pool[HELD] - stock, pool[ASKED] - asked, pool[CLAIMED] - claim
end
-- A record from before the host's last answer means that the server has gone back to older data.
local is_known = place and last_sent_at >= heard_at
if is_known then
  if sent_at < last_sent_at then
    return redis.error_reply('ERR a later report from this host has overtaken this one')
  elseif sent_at == last_sent_at then
    refund = 0
  end
  spent, own = max(0, admitted - total), min(held, stock)
  if now - seen > last_term then
    -- What it admitted on its own counts as far as its local limit still counts it.
    spent = min(spent, unheard + stock)
  end
  -- No token can be spent the moment that it is free, which would cost a short window much of its
  -- rate. So spending is dated early, by up to a tick less 1% of the period. The time that tokens have
  -- lain in stock pays for that, so that on average each still counts for a whole period.
  local idle = pool[IDLE] + own * (now - seen)
  local stamp = max(now - admitted_age - max(0, TICK_MS - period / 100), seen - idle / max(1, spent))
  pool[IDLE] = min(idle + spent * (stamp - seen), count * MAX_IDLE_MS)
  spent = spend_late(spent, stamp, own_marks)
  gap = max(TICK_MS, min(now - seen, MAX_GAP_MS))
elseif may_join == 0 then
  return false
else
  place, refund = place or #records + 1, 0
  pool[REFUNDED_SINCE] = heard_at > 0 and wall or pool[REFUNDED_SINCE]
end
served = served + spent
pool[SIZE] = pool[SIZE] + (is_counted and 0 or 1)
if pool[NEEDIEST] == id then
  pool[NEEDIEST_CLAIM] = 0
end

local unspent = floor(min(level + refund, max(level, burst)))
if is_window then
  local expired = 0
  while stamps[expired + 1] and stamps[expired + 1] + period <= now do
    expired = expired + 1
  end
  if expired > 0 then
    stamps, amounts = { unpack(stamps, expired + 1) }, { unpack(amounts, expired + 1) }
  end
  -- A refund comes off the spending of its own time. If that may have left, it is too late.
  local refund_from = now - refund_age - TICK_MS
  refund = refund_from + period > now and refund or 0
  unspent = count
  for at = 1, #stamps do
    if refund > 0 and stamps[at] >= refund_from then
      local part = min(refund, amounts[at])
      amounts[at], refund, pool[REFUNDED] = amounts[at] - part, refund - part, pool[REFUNDED] + part
    end
    unspent = unspent - amounts[at]
  end
else
  level = min(level + refund, max(level, burst))
end

-- A server that has lost data learns from its hosts what the fleet had spent. BEFORE_LOSS is the most
-- of that which it knows of, as of KNOWN_AT, so what has been spent since hides nothing that a later
-- host recalls.
-- A loss shows as a new state, as a long silence, or as a host that was forgotten since the last one.
local recalls, recalled_at = not is_known and recalled > 0, now - (sent_at - heard_at)
if not pool[KNOWN_AT] or elapsed > term or (recalls and pool[LOSS_AT] < recalled_at) then
  pool[LOSS_AT], pool[BEFORE_LOSS] = now, capacity - unspent - (is_known and spent or 0)
  pool[KNOWN_AT] = now - elapsed
end
-- An older account of a window gives way whole, since calls of it that have left would hide later ones.
local blur = EXCHANGE_MS + period / WINDOW_ENTRIES
if recalls and is_window and (pool[BEFORE_LOSS] <= 0 or recalled_at > pool[KNOWN_AT] + blur) then
  for at = 1, #stamps do
    local part = stamps[at] <= pool[KNOWN_AT] + 2 * blur and max(0, min(pool[BEFORE_LOSS], amounts[at])) or 0
    amounts[at], pool[BEFORE_LOSS], unspent = amounts[at] - part, pool[BEFORE_LOSS] - part, unspent + part
  end
  pool[BEFORE_LOSS], pool[KNOWN_AT] = 0, recalled_at
end
if not is_known then
  local refill = is_window and 0 or (now - pool[LOSS_AT]) * rate
  local known = max(pool[BEFORE_LOSS] - refill, min(0, pool[BEFORE_LOSS]))
  local missing = recalls and max(0, recalled - ceil(known)) or 0
  pool[BEFORE_LOSS] = missing > 0 and recalled + refill or pool[BEFORE_LOSS]
  unspent = unspent - spend_late(missing, now, recalled_marks) - spend_late(spent, now, own_marks)
end

-- Tokens go to whoever asks, but for those kept for hosts that have had less than their share.
local size = pool[SIZE] + #kept
local free, fair = unspent - pool[HELD] - held_outside, FAIR_PART * count / size
local owed = pool[CLAIMED]
if served < fair then
  owed = pool[NEEDIEST_SERVED] < served and pool[NEEDIEST_CLAIM] or 0
end
local turnover = max(count, burst)
local asked = is_leaving == 1 and 0 or min(max(want, peak), turnover, 2 ^ 31)
local all_asked = pool[ASKED] + asked
local part = asked / max(1, all_asked)
local need = min(want, max(lot, ceil(turnover * max(1 / size, part / 2))))
local target
if now < scarce_until then
  -- A token in stock is one that a refused call elsewhere cannot have.
  -- So a host gets its share of one or two gaps between reports, the more as tokens pile up here.
  local for_a_gap = turnover * gap / 1000
  local of_supply = max(0.9 * for_a_gap / size, 3 * free * part)
  target = min(need, max(lot, ceil(min(need * 2 / 3, 2 * for_a_gap * max(1 / size, part), of_supply))))
else
  -- Reserves let calls pass while a report is late, in a burst like a recent one, and on an idle host.
  local spell, spare = RESERVE_MS * rate, unspent - all_asked
  local for_delay = need + min(2 * need, spare * part / 3)
  local for_burst = min(peak, max(spell, unspent / (2 * size)))
  local for_idle = min(spare / 2, max(spell, RESERVE_PART * unspent)) / size
  -- A host that reports seldom is slow to give its reserve back, so it gets less unless it has calls.
  for_idle = want > 0 and for_idle or for_idle * min(1, (SHORT_TERM_MS / term) ^ 2)
  target = max(need, floor(for_delay), floor(for_burst), ceil(for_idle))
end
-- With fewer tokens than hosts, those that lie unused go to the host that was last refused.
local has_waiter = now < pool[WAITS_UNTIL]
if has_waiter and pool[WAITER] == id then
  owed = 0
elseif has_waiter and was_refused == 0 and spent == 0 then
  target = 0
end
local allowed = is_leaving == 1 and 0 or max(0, min(target, free, max(own, free - owed), 2 ^ 31 - 1))
if allowed < lot then
  -- Too few for any call, and they might complete another host's lot.
  allowed = 0
end
if was_refused == 1 and allowed < target and allowed < need then
  scarce_until = now + SCARCE_MS
end
if allowed > 0 and pool[WAITER] == id then
  pool[WAITS_UNTIL] = 0
elseif allowed == 0 and was_refused == 1 and served < fair
  and unspent >= max(lot, capacity / 2) and unspent < size * lot then
  pool[WAITER], pool[WAITS_UNTIL] = id, now + SCARCE_MS
end

-- When a lot should be free, and when to report next: just as tokens leave the window, if that is
-- about a tick from now.
local ready_in, report_in, whole_in = 0, 0, 0
if not is_window then
  if count > 0 then
    ready_in, whole_in = ceil(max(0, lot - free) / rate), ceil(max(0, burst - level) / rate)
  end
elseif #stamps > 0 then
  whole_in = ceil(stamps[#stamps] + period - now)
  local coming = free
  for at = 1, allowed < target and #stamps or 0 do
    local wait = ceil(stamps[at] + period - now)
    if coming >= lot and wait > 1.4 * TICK_MS then
      break
    elseif coming < lot then
      coming, ready_in = coming + amounts[at], wait
    end
    if report_in == 0 and wait >= 0.9 * TICK_MS and wait <= 1.4 * TICK_MS then
      report_in = wait
    end
  end
end

-- Tokens that the host is told to give up stay its own until it reports that it has.
local stock, wanted = max(allowed, own), min(target, need)
local claim = max(0, min(wanted, wanted - allowed + spent, ceil(fair - served), 2 ^ 31))
note_claim(id, served, claim)
pool[HELD], pool[ASKED], pool[SEEN] = pool[HELD] + stock, all_asked, max(pool[SEEN], now + term)
pool[RECORDS] = records:sub(1, place - 1)
  .. struct.pack(RECORD, id, now, sent_at, admitted, stock, asked, claim, served, term)
  .. records:sub(place + RECORD_BYTES)
kept[#kept + 1] = pool
redis.call(
  'SET', KEYS[1], cmsgpack.pack(wall, now, scarce_until, level, stamps, amounts, kept),
  'PX', string.format('%.0f', max(memory, whole_in) + 6 * GONE_MS))
return {
  allowed, size, max(0, unspent), max(0, capacity - unspent), ready_in, whole_in, report_in,
  now < scarce_until and 1 or 0, wants_window == 1 and { now, is_tightest and stamps or {}, amounts },
  pool[REFUNDED], pool[REFUNDED_SINCE],
}
