from loopgrad.support.files import cache_root


def test_where_the_cache_is(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("LOOPGRAD_CACHE_DIR", "~/chosen")
    assert cache_root() == tmp_path / "chosen"
    monkeypatch.delenv("LOOPGRAD_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert cache_root() == tmp_path / "xdg" / "loopgrad"
    monkeypatch.setenv("XDG_CACHE_HOME", "relative")
    assert cache_root() == tmp_path / ".cache" / "loopgrad"
