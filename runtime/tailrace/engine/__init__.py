"""The trio shell around the core. It does what the core decides, and reports how that went.

`runtime` takes a request, `admission` makes it a new or a resumed `Run`, and a `supervisor` turns
that run's commands into `attempts` and `deliveries`, each of which is an `Activity`.
"""
