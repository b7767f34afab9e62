"""A seeded simulator of the real core and engine. `python -m simulation` runs it long."""
