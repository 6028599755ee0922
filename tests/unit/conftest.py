import os
import time
import zoneinfo

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.register_profile("torture", derandomize=True, database=None, deadline=2000, max_examples=10_000)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.fixture(scope="module")
def set_zone():
    def set_to(name):
        patch.setenv("TZ", name)
        time.tzset()

    with pytest.MonkeyPatch.context() as patch:
        # A Python may bring its own zone files, of another age than the C library's. Both must read the same.
        patch.setenv("TZDIR", next(filter(os.path.isdir, zoneinfo.TZPATH)))
        yield set_to
    time.tzset()
