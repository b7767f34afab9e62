"""Makes attempts on Dask workers. The supervisor, the log, callbacks and loads stay where they are.

A worker only ever writes checkpoints, which count for nothing until the coordinator records them.
"""

from tailrace.extras import require

require("distributed", "dask")
