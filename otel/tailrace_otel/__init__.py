"""Spans and metrics for Tailrace runs."""
