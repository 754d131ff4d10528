import pytest

from runlens_stream import ConfigurationError
from runlens_stream.settings.model import load_settings


def test_options_beat_the_environment_which_beats_the_file(tmp_path, monkeypatch):
    config = tmp_path / "runlens.toml"
    config.write_bytes(
        b'\xef\xbb\xbfport = 1\r\nhost = "file"\r\nstall-after = "2m"\r\nmax_event_bytes="2MiB"'
    )
    assert load_settings(config).port == 1
    monkeypatch.setenv("PORT", "2")
    monkeypatch.setenv("RUNLENS_HOST", "environment")
    monkeypatch.setenv("RUNLENS_ALLOW_ORIGIN", "https://a.example, https://b.example")
    settings = load_settings(config, host="option", root=None)
    assert (settings.port, settings.host, settings.stall_after) == (2, "option", 120)
    assert settings.allow_origin == ["https://a.example", "https://b.example"]
    assert settings.limits.max_event_bytes == 2 * 1024 * 1024
    monkeypatch.setenv("RUNLENS_PORT", "3")
    assert [load_settings(config).port, load_settings(config, port=0).port] == [3, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("prot = 1", "runlens.toml: prot is not a setting"),
        ('stall_after = "soon"', "runlens.toml: stall_after must be a length of time"),
        ('allow_origin = ["a.example"]', "runlens.toml: allow_origin.0 must be an origin"),
        ("port = ", "runlens.toml: not valid TOML"),
    ],
)
def test_a_wrong_file_names_the_file_the_key_and_the_cause(tmp_path, content, message):
    (tmp_path / "runlens.toml").write_text(content)
    with pytest.raises(ConfigurationError, match=message):
        load_settings(tmp_path / "runlens.toml")


def test_a_wrong_variable_is_named(monkeypatch):
    monkeypatch.setenv("RUNLENS_MAX_SUBSCRIBERS", "many")
    with pytest.raises(ConfigurationError, match="RUNLENS_MAX_SUBSCRIBERS"):
        load_settings()
