"""Steps written for PySpark. Executors read, check and write rows; the driver sees counts."""
