"""The helper behind every write: which links it follows, and how it shares a folder."""

import fcntl
import os
import shutil
import socket
from pathlib import Path
from unittest import mock

import pytest
from sites import STRANGER, needs_root

from periodic_tools.core import places
from periodic_tools.core.errors import Failure
from periodic_tools.core.files import Replacement, append_record, make_folder, open_file, remove_file, replace_file


@pytest.fixture(autouse=True)
def _in_empty_folder_without_leaks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = os.listdir("/proc/self/fd")
    with mock.patch.dict(places._kept_folders):
        yield
    assert len(os.listdir("/proc/self/fd")) <= len(before)


def give_away(*names):
    for name in names:
        os.lchown(name, STRANGER, -1)


def truncate(path, data):
    try:
        os.close(open_file(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
    except OSError as error:
        raise Failure(error.strerror) from None


@needs_root
@pytest.mark.parametrize("write", [append_record, replace_file, truncate])
@pytest.mark.parametrize(
    ("target", "path"),
    [
        ("ours/file", "link"),
        ("ours/new", "link"),
        ("theirs/new", "link"),
        ("ours", "link/file"),
        ("theirs/../ours", "link/new"),
        ("our-link", "link"),
        ("ours/file", "to-link"),
        ("/dev/stdout", "link"),
        ("/proc/self/cwd/ours/file", "link"),
    ],
)
def test_another_users_link_must_lead_to_what_is_theirs(write, target, path):
    make_folder("ours")
    make_folder("theirs")
    Path("ours/file").write_text("precious")
    os.symlink("ours/file", "our-link")
    os.symlink("link", "to-link")
    os.symlink(target, "link")
    give_away("link", "theirs")
    with pytest.raises(Failure, match=f"a link made by user {STRANGER}"):
        write(path, b"x")
    assert (os.listdir("ours"), os.listdir("theirs"), Path("ours/file").read_text()) == (["file"], [], "precious")


@needs_root
def test_a_users_link_to_their_own_release_works():
    make_folder("release")
    Path("release/file").touch()
    os.symlink("release", "current")
    os.symlink("current/file", "link")
    give_away("release", "release/file", "current", "link")
    replace_file("current/state/new", b"1")
    replace_file("link", b"2")
    append_record("link", b"3")
    assert Path("release/state/new").read_text() + Path("release/file").read_text() == "123"


def test_a_hard_link_is_refused_only_where_others_can_write():
    make_folder("folder", 0o700)
    Path("file").write_text("precious")
    os.link("file", "folder/link")
    append_record("folder/link", b"!")
    os.chmod("folder", 0o777)
    with pytest.raises(Failure, match="hard link"):
        truncate("folder/link", b"")
    assert Path("file").read_text() == "precious!"


@pytest.mark.parametrize("path", ["/dev/fd/{}", "/proc/self/fd/{}", "link"])
def test_our_own_descriptor_is_written_even_if_it_is_a_socket(path):
    near, far = socket.socketpair()
    with near, far:
        os.symlink(f"/dev/fd/{near.fileno()}", "link")
        append_record(path.format(near.fileno()), b"1")
        replace_file(path.format(near.fileno()), b"2")
        assert far.recv(9) == b"12"


def test_paths_that_lead_nowhere():
    os.symlink("loop", "loop")
    os.symlink("unmounted/disk", "broken")
    Path("file").touch()
    causes = {"loop": "Too many levels", "file/x": "Not a directory", "broken/x": "No such file", "": "No such file"}
    for path, cause in {**causes, "/dev/null": "not a regular file"}.items():
        with pytest.raises(Failure, match=cause):
            replace_file(path, b"")
    remove_file("broken")
    assert sorted(os.listdir()) == ["file", "loop"]


def test_writers_do_not_wait_for_each_other_and_clear_what_a_crash_left():
    Path(".file.pp-new").write_text("left by a crash")
    first = Replacement("file", b"1")
    replace_file("file", b"2")
    first.commit()
    first.discard()
    assert (os.listdir(), Path("file").read_text()) == (["file"], "1")


@needs_root
@pytest.mark.parametrize("locked", [False, True])
def test_another_users_temporary_file_is_left_alone(locked):
    with open(".file.pp-new", "w") as planted:
        give_away(".file.pp-new")
        if locked:
            fcntl.flock(planted, fcntl.LOCK_EX)
        replace_file("file", b"1")
    assert (os.stat("file").st_uid, os.stat(".file.pp-new").st_size) == (0, 0)


@needs_root
@pytest.mark.parametrize("is_theirs_from_the_start", [True, False])
def test_a_kept_folders_path_is_not_trusted_once_it_is_a_link(is_theirs_from_the_start, tmp_path):
    os.makedirs("app/logs")
    os.mkdir("private")
    if is_theirs_from_the_start:
        give_away("app")
    places.keep_open(f"{tmp_path}/app/logs")
    append_record(f"{tmp_path}/app/logs/file", b"x")
    os.rename("app/logs", "app/old")
    os.symlink(tmp_path / "private", "app/logs")
    give_away("app", "app/logs")
    with pytest.raises(Failure, match="not theirs"):
        append_record(f"{tmp_path}/app/logs/file", b"x")
    assert not os.listdir("private")


@needs_root
def test_a_link_in_place_of_our_removed_folder_in_a_sticky_one_is_refused(tmp_path):
    os.mkdir("sticky")
    os.chmod("sticky", 0o1777)
    places.keep_open(f"{tmp_path}/sticky/logs")
    make_folder(f"{tmp_path}/sticky/logs")
    os.rmdir("sticky/logs")
    os.mkdir("private")  # it could get the removed one's number, if that were not open
    os.symlink(tmp_path / "private", "sticky/logs")
    give_away("sticky/logs")
    with pytest.raises(Failure, match="not theirs"):
        append_record(f"{tmp_path}/sticky/logs/file", b"x")


@pytest.mark.parametrize("clear", [shutil.rmtree, lambda folder: os.rename(folder, "moved")])
def test_a_kept_folder_that_has_gone_is_made_again(clear, tmp_path):
    places.keep_open(f"{tmp_path}/state")
    replace_file(f"{tmp_path}/state/file", b"old")
    clear("state")
    for name in ("first", "second"):
        replace_file(f"{tmp_path}/state/{name}", b"new")
    assert sorted(os.listdir("state")) == ["first", "second"]
