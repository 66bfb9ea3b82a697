-- The metrics that workers report, in time buckets and in total.
--
--   history:<width>:<start>  {"tasks": {<task>: <row>}, "ready": <most>, "scheduled": <most>}
--   totals                   {"tasks": {<task>: <row> and then the two histograms}}
--
-- A row is "<succeeded> <failed> <dead> <expired>", and then "<count> <sum> <longest>" of the
-- durations and of the lateness, in microseconds. It is text, since cjson keeps only 14 digits.
--
-- Both can also have "discarded <task>": <count>, since the first release ignores a longer row.
-- A bucket has "peaks": 1 unless only that release wrote it, which misses peaks between samples.

TOTALS = BASE .. 'totals'
-- The width of a bucket in seconds, and how many of them make the period.
PERIODS = { hour = { width = 60, count = 60 }, day = { width = 1800, count = 48 } }

-- The second at which a bucket starts, `back` buckets before the current one.
function bucket_start(period, back)
  return (math.floor(now / 1000 / period.width) - back) * period.width
end

function bucket_key(period, back)
  return BASE .. string.format('history:%d:%d', period.width, bucket_start(period, back))
end
