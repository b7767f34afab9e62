"""Airflow as an orchestrator. `Deployment` is what the DAG file of a pipeline or a flow imports."""

from tailrace.airflow.deployment import Deployment

__all__ = ["Deployment"]
