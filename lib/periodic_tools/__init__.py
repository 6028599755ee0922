"""Five commands over one shared library, core/. docs/design.md is the map.

Start-up is most of a small command's cost, and most of that is the import of our own modules.
Python's search lists each folder and tries each kind of file, which takes a seventh of an
import. Ours are all plain source files, so we say where they are.
"""

import os
import sys

__version__ = "0.2.0"

if sys.platform != "linux":  # before any import that would fail less clearly
    raise SystemExit(f"periodic-tools needs Linux, and this system is {sys.platform}")

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec, SourceFileLoader
else:  # the same classes, without the 0.6 ms that importlib takes
    from _frozen_importlib import ModuleSpec
    from _frozen_importlib_external import SourceFileLoader


class _OwnModules:
    def find_spec(self, name: str, path: "Sequence[str] | None", target: object = None) -> ModuleSpec | None:
        """None leaves the search to Python."""
        if not (path and name.startswith("periodic_tools.")):
            return None
        stem = f"{path[0]}/{name.rpartition('.')[2]}"
        for file in (f"{stem}.py", f"{stem}/__init__.py"):
            if os.access(file, os.R_OK):
                spec = ModuleSpec(name, SourceFileLoader(name, file), origin=file)
                spec.has_location = True
                spec.submodule_search_locations = None if file == f"{stem}.py" else [stem]
                return spec
        return None


sys.meta_path.insert(0, _OwnModules())
