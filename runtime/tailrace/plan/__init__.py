"""From what users wrote to what runs.

A front end describes its steps as a `Blueprint`. `planner` checks that against a profile and gives
the frozen `Plan`: the `Graph` that the core decides by, and the code that the engine calls.
"""
