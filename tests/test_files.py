import os
import stat
import sys

import pytest

from specbook.files import can_write, last_name, without_folders, write_whole

POSIX = pytest.mark.skipif(sys.platform == "win32", reason="needs links, pipes and modes")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left on device")

    file = tmp_path / "report.json"
    file.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        write_whole(file, b"new")
    assert file.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [file]


@POSIX
def test_a_link_stays_a_link_and_a_private_file_stays_private(tmp_path):
    file = tmp_path / "file"
    link = tmp_path / "link"
    link.symlink_to(file)
    write_whole(link, b"old")
    file.chmod(0o600)
    write_whole(link, b"new")
    assert link.is_symlink()
    assert file.read_bytes() == b"new"
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


@POSIX
def test_a_link_into_a_missing_folder_cannot_be_written(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "missing" / "file")
    assert not can_write(tmp_path / "link")


@POSIX
def test_a_pipe_is_written_to(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_whole(pipe, b"new")
        assert reader.read() == b"new"
    assert pipe.is_fifo()


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("openai-community/gpt2", "openai-community/gpt2"),
        ("gpt2", "gpt2"),
        ("clients/acme", "acme"),
        ("gone/head.safetensors", "head.safetensors"),
        ("./gone", "gone"),
        ("~/gone", "gone"),
        ("/home/ann/tuned/", "tuned"),
        ("C:\\Users\\ann\\tuned", "tuned"),
    ],
)
def test_a_path_gets_its_last_name_and_a_hub_id_stays(source, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "clients" / "acme").mkdir(parents=True)
    assert last_name(source) == name


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("No file: '/home/Ann Lee/lib.so.1' -> '/home/ann'", "No file: '.../lib.so.1' -> '.../'"),
        ("cannot load C:\\Users\\O'Brien\\x.dll: error 5", "cannot load .../x.dll: error 5"),
        ("searched ~/lib/a.so:/opt/ann/b.so", "searched .../a.so:.../b.so"),
        ("3 GB/s, 1 / 2, https://pytorch.org/docs", "3 GB/s, 1 / 2, https://pytorch.org/docs"),
    ],
)
def test_a_message_loses_its_folders_and_nothing_else(message, shown):
    assert without_folders(message) == shown
