"""Metrics, health reports, profiles and comparisons, all computed from stored rows.

`totals` takes each row and keeps its numbers in a `table`, from which `aggregate` makes the metrics file and `summary`
the run's summary. A new metric is a function of the table that is added in `aggregate.aggregate`.
"""
