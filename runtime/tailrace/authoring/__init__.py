"""The front ends. Each only describes steps, as a `Blueprint`; nothing here runs anything."""
