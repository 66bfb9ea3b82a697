#!lua flags=allow-oom
-- Reads Redis's clock. It is flagged as a write, so a reply also proves that writes are served.
--
-- Returns  now in microseconds
-- Uses: queue

return now_micros
