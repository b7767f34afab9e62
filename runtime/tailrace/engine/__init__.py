"""The trio shell around the core. It does what the core decides, and reports how that went.

`runtime` takes a request, and the `launcher` claims its id. `admission` makes it a new `Run`, or
`resumption` a resumed one. A `supervisor` then hands that run's `commands` to `attempts` and
`deliveries`, which call user code through an `Activity`.
"""
