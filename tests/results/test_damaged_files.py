"""No flipped bit goes unnoticed, no torn end is taken for damage, and nothing is lost on the way."""

import io
import os
import stat
from pathlib import Path

import numpy as np
import pytest
from objectives import nesterov

import nonconvex_jax as ncj
from nonconvex_jax.results.storage import archive
from nonconvex_jax.results.storage.journal import Journal

FORMAT_1 = Path(__file__).parent / "files"


def run(path, num_starts=6, step=0.1):
    starts = ncj.normal((2,), 0.5)
    return ncj.run_study(nesterov, ncj.gd(step), starts=starts, num_starts=num_starts, checkpoint=path)


@pytest.fixture
def checkpoint(tmp_path):
    """A file of six runs in several chunks, and the byte at which each chunk ends, and the header."""
    path, ends = tmp_path / "checkpoint", [len(b"nonconvex_jax checkpoint\n")]
    for count in (2, 4, 6):
        run(path, count)
    whole = path.read_bytes()
    while ends[-1] < len(whole):
        ends.append(ends[-1] + 12 + int.from_bytes(whole[ends[-1] : ends[-1] + 8], "little"))
    return path, ends[2:], ends[1]


def flipped(data, position, bit):
    return data[:position] + bytes([data[position] ^ 1 << bit]) + data[position + 1 :]


def test_every_flipped_bit_of_a_checkpoint_is_named_as_damage(checkpoint):
    path, sizes, header = checkpoint
    whole = path.read_bytes()
    # No checksum covers a frame's length, so all of those bits are tried.
    lengths = [start + byte for start in (25, header, *sizes[:-1]) for byte in range(12)]
    for position in range(len(whole)):
        for bit in range(8) if position in lengths else [position % 8]:
            path.write_bytes(flipped(whole, position, bit))
            with pytest.raises(ValueError, match="damaged"):
                ncj.load(path)


def test_no_cut_of_a_checkpoint_is_named_as_damage(checkpoint):
    path, sizes, header = checkpoint
    whole = path.read_bytes()
    count = 0
    for length in range(25, len(whole) + 1):
        path.write_bytes(whole[:length])
        if length >= sizes[0]:
            count, before = ncj.load(path).num_starts, count
            assert count > before if length in sizes else count == before
        else:
            with pytest.raises(ValueError, match="no finished runs"):
                ncj.load(path)
    path.write_bytes(whole[: sizes[1]] + bytes(5000))  # As some file systems leave it after a power cut.
    assert count == run(path).num_starts == ncj.load(path).num_starts == 6
    assert path.read_bytes().startswith(whole[: sizes[1]])


def test_a_damaged_checkpoint_is_left_as_it_is_and_its_start_can_be_used(checkpoint, compilations):
    path, sizes, header = checkpoint
    whole = path.read_bytes()
    compilations.clear()
    for position, step in [(3, 0.2), (27, 0.2), (60, 0.2), (sizes[0] + 2, 0.1), (sizes[1] - 1, 0.1)]:
        path.write_bytes(damaged := flipped(whole, position, 0))
        with pytest.raises(ValueError, match="damaged") as caught:
            run(path, 1000, step)
        assert path.read_bytes() == damaged
    assert compilations == [] and f"its first {sizes[0]} bytes" in str(caught.value)
    path.write_bytes(damaged[: sizes[0]])
    np.testing.assert_array_equal(run(path).params, run(None).params)


def test_a_frame_is_read_whole_though_each_read_gives_less(checkpoint, monkeypatch):
    """As every read of over 2 GiB does."""

    class Trickle(io.FileIO):
        def read(self, size=-1):
            return super().read(min(size, 30))

        def readinto(self, buffer):
            return super().readinto(buffer[:30])

    monkeypatch.setattr(Path, "open", lambda path, mode, buffering=0: Trickle(path, mode))
    assert ncj.load(checkpoint[0]).num_starts == 6


def test_files_and_their_folders_are_synced(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.append((os.fstat(file).st_ino, os.fstat(file).st_size))
    )
    for name, write in [("checkpoint", run), ("saved", lambda path: run(None).save(path))]:
        synced.clear()
        write(tmp_path / name)
        assert ((tmp_path / name).stat().st_ino, (tmp_path / name).stat().st_size) in synced
        assert tmp_path.stat().st_ino in dict(synced)


@pytest.mark.thorough
def test_no_flipped_bit_changes_what_an_archive_holds(tmp_path):
    path, columns = (
        tmp_path / "saved",
        {"long": np.arange(1500, dtype=np.int32), "a": np.ones(2), "b": np.ones(1)},
    )
    archive.write(path, {}, columns)
    whole, expected = path.read_bytes(), archive.read(path)
    numbers = whole.index(columns["long"].tobytes())
    for position in [*range(numbers + 4), *range(numbers + 5996, len(whole))]:
        for bit in range(8):
            path.write_bytes(flipped(whole, position, bit))
            try:
                found = archive.read(path)
            except ValueError as error:
                assert "damaged" in str(error)
            else:  # Dates and the like have no checksum, and do not matter.
                np.testing.assert_equal(found, expected)


def test_save_keeps_the_mode_and_the_link_and_takes_any_name(tmp_path):
    study, path = ncj.load(FORMAT_1 / "format-1-study.npz"), tmp_path / ("n" * 251 + ".npz")
    path.touch()
    (tmp_path / "link").symlink_to(path)
    for mode in (0o600, 0o664):
        path.chmod(mode)
        study.save(tmp_path / "link")
        assert stat.S_IMODE(path.stat().st_mode) == mode and (tmp_path / "link").is_symlink()
    assert str(ncj.load(path)) == str(study) and ncj.load(path).settings.backend == "lanes"


def test_save_spares_checkpoints_and_what_is_no_plain_file(checkpoint, tmp_path):
    study, whole = ncj.load(checkpoint[0]), checkpoint[0].read_bytes()
    os.mkfifo(tmp_path / "pipe")
    just_opened = Journal(tmp_path / "new", writable=True)
    for name, cause in [
        ("checkpoint", "is a checkpoint"),
        ("new", "is a checkpoint"),
        ("pipe", "plain file"),
    ]:
        with pytest.raises(ValueError, match=cause):
            study.save(tmp_path / name)
    just_opened.close()
    assert checkpoint[0].read_bytes() == whole and (tmp_path / "pipe").is_fifo()
