"""The ops of the sched dialect, as data."""
