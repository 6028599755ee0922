"""The C modules behind some standard ones, for code that runs at every start.

Start-up is most of a small command's cost. On top of an interpreter that starts in 7 ms,
`signal` adds 2 ms, `collections` 1, and `threading`, `hashlib` and `socket` 3 each. These twins add
almost nothing. Only the modules that call the C library import another private name, and code that
is off the timed paths uses the public modules.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _thread as thread
    import signal as signal
    import socket as socket
    from collections import deque as deque
    from hashlib import blake2b as blake2b
    from heapq import heapify as heapify
    from heapq import heappop as heappop
    from heapq import heappush as heappush
    from queue import Empty as Empty
    from queue import SimpleQueue as SimpleQueue
else:
    import _signal as signal
    import _thread as thread
    lazy import _socket as socket
    lazy from _blake2 import blake2b
    lazy from _collections import deque
    lazy from _heapq import heapify, heappop, heappush
    lazy from _queue import Empty, SimpleQueue


__all__ = ["Empty", "SimpleQueue", "blake2b", "deque", "heapify", "heappop", "heappush", "signal", "socket", "thread"]
