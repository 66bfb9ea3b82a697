"""The features that span both Redis and the database, one module or folder for each.

Every enqueue, cancel and reschedule passes `submit`, and `lookup` finds a job wherever it is.
"""
