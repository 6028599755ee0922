"""Five commands over one shared library, core/. docs/design.md is the map.

Start-up is most of a small command's cost, and most of that is the import of our own modules.
Python's search lists each folder and tries each kind of file, which takes a seventh of an
import. Ours are all plain source files, so we say where they are. A folder has an __init__.py
only if that has something to say, since even an empty one costs half as much as a module.
"""

import os
import sys

# An installer parses this file for the version. With new syntax here, an older Python could not say what is needed.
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


class _Loader(SourceFileLoader):
    def get_data(self, path: str) -> bytes:
        """Python's own way sets up a buffer, which a whole read does not need."""
        with open(path, "rb", buffering=0) as file:
            return file.readall()


class _OwnModules:
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """None leaves the search to Python."""
        if not (path and name.startswith("periodic_tools.")):
            return None
        stem = f"{path[0]}/{name.rpartition('.')[2]}"
        if os.access(f"{stem}.py", os.R_OK):
            return _file_spec(name, f"{stem}.py")
        if os.access(f"{stem}/__init__.py", os.R_OK):
            spec = _file_spec(name, f"{stem}/__init__.py")
        elif os.path.isdir(stem):
            spec = ModuleSpec(name, None)
        else:
            return None
        spec.submodule_search_locations = [stem]
        return spec


def _file_spec(name: str, file: str) -> ModuleSpec:
    spec = ModuleSpec(name, _Loader(name, file), origin=file)
    spec.has_location = True
    return spec


sys.meta_path.insert(0, _OwnModules())
