from signal import *  # noqa: F403
