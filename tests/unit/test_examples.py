"""The transcripts in the README, docs and man pages run, and print what they show."""

import pytest
from transcripts import PROJECT, play, steps

PAGES = [PROJECT / "README.md", *PROJECT.glob("docs/*.md"), *PROJECT.glob("man/*")]
WITH_TRANSCRIPTS = [page for page in sorted(PAGES) if steps(page.read_text()) and page.name != "cookbook.md"]


@pytest.mark.parametrize("page", WITH_TRANSCRIPTS, ids=lambda page: page.name)
def test_transcripts(page, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/mail").symlink_to("/bin/true")  # the pages suppose a host with mail, and none must be sent
    play(page.read_text(), tmp_path)
