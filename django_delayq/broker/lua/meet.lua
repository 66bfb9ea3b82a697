#!lua flags=allow-oom
-- Tells dependents of their prerequisites. Telling one again changes nothing.
--
-- ARGV[2..]  "<token> <verdict> <prerequisite's id>\n<outcome>" for each. The verdict is
--            "succeeded", with the prerequisite's outcome; or else "cancelled" or "dead", with
--            the dependent's error.
-- Returns    for as many as the budget allows, the first two letters of the dependent's state, or
--            "--" if there was no call to look at it
-- Events     unblocked, cancelled, failed
--
-- Uses: queue meet

return meet_all()
