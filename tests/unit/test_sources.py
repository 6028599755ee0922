"""What pp_cron's daemon is told about its files, where no command line shows it."""

import os
import time

import pytest

from periodic_tools.core.errors import Failure
from periodic_tools.cron.jobfile import Reading
from periodic_tools.cron.sources import Sources


@pytest.fixture
def tab(tmp_path):
    return tmp_path / "tab"


def jobs_of(path, text, **options):
    path.write_text(text)
    loaded = Sources([str(path)], Reading(**options)).load(first=True)
    assert not loaded.errors
    return list(loaded.jobs.values())


def commands(loaded):
    return [job.command for job in loaded.jobs.values()]


def test_generated_names_are_those_of_the_first_release(tab):
    text = "0  3 * * *   echo  a\\%b\n@daily x\n@daily x\nCRON_TZ=UTC 0 0 3 * * mon * y\n@every 1h 30m z\n"
    assert [job.name for job in jobs_of(tab, text)] == [
        "tab-bc92245954",
        "tab-e68fe12650",
        "tab-e68fe12650-2",
        "tab-d5990bc7e3",
        "tab-d61a64ab23",
    ]


def test_an_identity_outlasts_an_edit_of_the_schedule(tab):
    text = "@daily a\n0 3 * * * a\n@daily b\n# pp_cron: name=given\n@daily a\n"
    before = [job.identity for job in jobs_of(tab, text)]
    after = [job.identity for job in jobs_of(tab, "@daily new\n" + text.replace("@daily", "@hourly"))]
    assert after[1:] == before and before[-1] == "given"
    assert len(set(after)) == 5


def test_files_of_one_name_share_no_identity(tmp_path):
    paths = [tmp_path / "a/tab", tmp_path / "b/tab"]
    for hour, path in enumerate(paths):
        path.parent.mkdir()
        path.write_text(f"0 {hour} * * * same\n")
    loaded = Sources(list(map(str, paths)), Reading()).load(first=True)
    assert len({job.identity for job in loaded.jobs.values()}) == 2


def test_a_default_yields_to_a_key(tab):
    jobs = jobs_of(tab, "@daily a\n# pp_cron: allow_overlap=no\n@daily b\n", defaults={"allow_overlap": "yes"})
    assert [job.allow_overlap for job in jobs] == [True, False]


def test_an_emptied_file_is_held_back_for_a_while(tab, monkeypatch):
    tab.write_text("@daily a\n")
    sources = Sources([str(tab)], Reading())
    sources.load(first=True)
    tab.write_text("")
    assert not sources.has_changed()
    assert commands(sources.load()) == ["a"]
    later = time.monotonic() + 10
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert sources.has_changed()
    assert commands(sources.load()) == []


def test_a_file_that_is_being_written_holds_up_no_other(tab, tmp_path):
    other = tmp_path / "other"
    tab.write_text("@daily a\n")
    other.write_text("@daily b\n")
    sources = Sources([str(tab), str(other)], Reading())
    sources.load(first=True)
    with open(tab, "w", buffering=1) as writer, open(other):
        writer.write("@daily half\n")
        assert not sources.has_changed()
        other.write_text("@daily c\n")
        assert sources.has_changed()
        assert commands(sources.load()) == ["a", "c"]
    assert sources.has_changed()
    assert sorted(commands(sources.load())) == ["c", "half"]
    assert not sources.has_changed()


def test_a_bad_file_counts_once_and_its_last_good_version_stays(tab):
    tab.write_text("@daily a\n")
    sources = Sources([str(tab)], Reading())
    sources.load(first=True)
    tab.write_text("@daily b\nbad\nworse\n")
    for _ in range(2):
        loaded = sources.load()
        assert (commands(loaded), len(loaded.errors), loaded.bad_files) == (["a"], 2, 1)
        assert not sources.has_changed()


def test_a_pipe_is_read_once():
    reader, writer = os.pipe()
    os.write(writer, b"@daily a\n")
    os.close(writer)
    sources = Sources([f"/dev/fd/{reader}"], Reading())
    assert commands(sources.load(first=True)) == commands(sources.load()) == ["a"]
    os.close(reader)


def test_an_env_file_is_read_afresh_and_as_written(tab, tmp_path):
    (job,) = jobs_of(tab, "# pp_cron: env_file=secrets\n@daily a\n")
    text = b"# note\nA=1\n\nexport B = 'x ${HOME} #y'\nC=\"two\nlines\" # note\nD=caf\xe9\nE="
    expected = {"A": "1", "B": "x ${HOME} #y", "C": "two\nlines", "D": os.fsdecode(b"caf\xe9"), "E": ""}
    for data in (text, b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")):
        (tmp_path / "secrets").write_bytes(data)
        assert job.read_env_file() == expected


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"A=1\n\n\nB='s3cret", "line 4: expected"), (b"the s3cret", "line 1: expected"), (b"A=s3cret\0", "UTF-8 text")],
)
def test_a_bad_env_file_shows_no_value(tab, tmp_path, data, cause):
    (job,) = jobs_of(tab, "# pp_cron: env_file=secrets\n@daily a\n")
    (tmp_path / "secrets").write_bytes(data)
    with pytest.raises(Failure, match=cause) as caught:
        job.read_env_file()
    assert "s3cret" not in str(caught.value)
