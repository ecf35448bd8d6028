import pytest

from retrieval.files import replacing


def test_a_file_is_replaced_whole_or_not_at_all_and_keeps_its_mode(tmp_path):
    path = tmp_path / "private.txt"
    path.write_text("old")
    path.chmod(0o600)
    with pytest.raises(ZeroDivisionError), replacing(path) as temporary:
        temporary.write_text("half") / 0
    assert path.read_text() == "old"
    with replacing(path) as temporary:
        temporary.write_text("new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)
    assert list(tmp_path.iterdir()) == [path]
