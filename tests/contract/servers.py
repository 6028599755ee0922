"""Fixtures for a throw-away PostgreSQL server. A test module imports the ones that it uses, and `cluster`."""

import itertools
import subprocess
from pathlib import Path

import pytest

POSTGRES = Path(__file__).resolve().parents[1] / "tools/postgres.sh"
_numbers = itertools.count()


def postgres(*arguments):
    return subprocess.check_output([POSTGRES, *arguments], text=True).strip()


@pytest.fixture(scope="session")
def cluster():
    """Its folder."""
    folder = postgres("create")
    yield folder
    postgres("remove", folder)


@pytest.fixture
def database_url(cluster):
    """An empty database."""
    name = f"test{next(_numbers)}"
    postgres("sql", cluster, f"CREATE DATABASE {name}")
    return f"{Path(cluster, 'url').read_text().strip()}/{name}"
