"""Runs a spec on our own kernel, with stand-ins for Airflow's operators and context."""
