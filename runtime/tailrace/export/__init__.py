"""Turns plans and logs into what people and other tools read. It runs nothing."""
