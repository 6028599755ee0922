import subprocess
from pathlib import Path

import pytest

POSTGRES = Path(__file__).parent / "tools/postgres.sh"


@pytest.fixture(scope="session")
def shared_database():
    folder = subprocess.run([POSTGRES, "create"], stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
    yield Path(folder, "url").read_text().strip() + "/postgres"
    subprocess.run([POSTGRES, "remove", folder], check=True)


@pytest.fixture
def store_url(store, request):
    """The store that the test's parameter names. Files have no URL."""
    return request.getfixturevalue("shared_database") if store == "postgres" else ""
