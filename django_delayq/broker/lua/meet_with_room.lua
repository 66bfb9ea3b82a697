#!lua
-- meet.lua for large results. Each dependent gets a copy, so a full Redis must refuse them.
--
-- Uses: queue meet

return meet_all()
