"""YAML specs: DAGs in Airflow's terms, which run here or compile to a DAG file."""

from tailrace.specs.schema import json_schema
from tailrace.specs.spec import Spec, load_spec

__all__ = ["Spec", "json_schema", "load_spec"]
