from servers import *  # noqa: F403
