from log.stores import *  # noqa: F403
from servers import *  # noqa: F403
