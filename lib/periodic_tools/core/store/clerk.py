"""Calling a store from a loop."""

from periodic_tools.core.store.base import Store
from periodic_tools.core.system.loop import Loop
from periodic_tools.core.system.threads import Clerk


def clerk_for(store: Store, loop: Loop) -> Clerk:
    """A database may hang, so it is called on a thread. Files are quicker than the thread would be."""
    return Clerk(loop, inline=not store.may_block)
