#!lua flags=allow-oom
-- Redis's clock. Not flagged as a read, so that an answer also says that writes are served.
--
-- Returns  now in microseconds
--
-- Uses: queue

return now_micros
