import os
import stat

import pytest

from fieldjax.storage._atomic import replacing


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("old", [0o600, 0o400, 0o640, 0o666])
def test_a_file_keeps_its_mode_and_is_never_more_open(tmp_path, old):
    (target := tmp_path / "out").write_text("old")
    target.chmod(old)
    with replacing(target) as file:
        assert not os.fstat(file.fileno()).st_mode & 0o777 & ~old
        file.write(b"new")
    assert (target.read_text(), mode(target)) == ("new", old)


def test_a_new_file_has_the_usual_mode(tmp_path):
    with replacing(tmp_path / "out"):
        (tmp_path / "usual").touch()
    assert mode(tmp_path / "out") == mode(tmp_path / "usual")
