-- Adds one host's batch to the log of what a limit's keys have used, and returns the batches that the
-- host has not seen.
--
-- Batches and snapshots are opaque here. When the log has outgrown the snapshot, one host is asked
-- for a new one, which replaces the batches before it. All of it is one hash, so it is kept,
-- evicted or lost as a whole. Times are milliseconds.

local SNAPSHOT_GAP_MS = 2000 -- the least time between two requests for a snapshot
local MIN_LOG_BYTES = 16384
local MAX_LOG_BATCHES = 10000
local CHUNK = 1000 -- fields in one command

local key = KEYS[1]
local known_epoch, cursor, known_stamp, new_epoch = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]
local batch, snapshot, memory, offers, may_join = ARGV[5], ARGV[6], tonumber(ARGV[7]), ARGV[8] == '1', ARGV[9] == '1'

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
-- Batches are numbered from `first` up to `last`, and the snapshot covers those up to `covered`.
-- At the number `mended`, a host last put in the snapshot what the log had lost.
local epoch, first, last, covered, mended, log_bytes, snapshot_bytes, asked_at = new_epoch, 1, 0, 0, 0, 0, 0, 0
local stored, last_stamp = redis.call('HGET', key, 'head'), ''
if stored then
  epoch, first, last, covered, mended, log_bytes, snapshot_bytes, asked_at, last_stamp = cmsgpack.unpack(stored)
end
local is_changed = not stored
-- A server that has gone back to older data lacks the host's last batch, or has another under its
-- number. The log then gets a new name, which tells every host to put back what it has lost.
if known_epoch == epoch then
  local found = cursor == last and last_stamp or redis.call('HGET', key, string.format('%d', cursor))
  if cursor > last or (found and found:sub(1, 8) ~= known_stamp) then
    epoch, asked_at, is_changed = new_epoch, 0, true
  end
end
if known_epoch ~= epoch and not may_join then
  return false
end
local is_behind = known_epoch ~= epoch or cursor + 1 < first or cursor < mended

local function each_chunk(command, from, to, collect)
  for start = from, to, CHUNK do
    local fields = {}
    for number = start, math.min(to, start + CHUNK - 1) do
      fields[#fields + 1] = string.format('%d', number)
    end
    collect(redis.call(command, key, unpack(fields)))
  end
end

local stamp = struct.pack('<d', now)
local function append(bytes)
  last, last_stamp, log_bytes, is_changed = last + 1, stamp, log_bytes + #bytes, true
  redis.call('HSET', key, string.format('%d', last), stamp .. bytes)
end
if batch ~= '' then
  append(batch)
end
local takes_snapshot = snapshot ~= '' and not is_behind and cursor >= covered
if takes_snapshot then
  redis.call('HSET', key, 'snapshot', stamp .. snapshot)
  -- The batches since the snapshot before stay, for hosts that have yet to read them.
  each_chunk('HDEL', first, covered, function() end)
  first, covered, log_bytes, snapshot_bytes, is_changed = covered + 1, cursor, #batch, #snapshot, true
  if offers then
    append('')
    mended, offers = last, false
  end
end

local is_due = log_bytes > math.max(snapshot_bytes, MIN_LOG_BYTES) or last - covered > MAX_LOG_BATCHES
  or (last >= first and now - asked_at > memory)
local wants_snapshot = (is_due or offers) and math.abs(now - asked_at) >= SNAPSHOT_GAP_MS
if wants_snapshot then
  asked_at, is_changed = now, true
end
if is_changed then
  redis.call('HSET', key, 'head',
    cmsgpack.pack(epoch, first, last, covered, mended, log_bytes, snapshot_bytes, asked_at, last_stamp))
  redis.call('PEXPIRE', key, string.format('%.0f', 2 * memory + 60000))
end

local batches = {}
each_chunk('HMGET', (is_behind and covered or cursor) + 1, last, function(found)
  for at = 1, #found do
    batches[#batches + 1] = found[at] or ''
  end
end)
local kept = is_behind and redis.call('HGET', key, 'snapshot') or ''
return {
  epoch, last, last_stamp, now, is_behind and 1 or 0, wants_snapshot and 1 or 0, takes_snapshot and 1 or 0,
  kept, batches,
}
