import json
import math
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runlens_stream import sanitize_event_data

RUN_DIR = "/srv/my runs/run-1"
WORKSPACE = "/shop"


def clean(text, key="text"):
    return sanitize_event_data({key: text}, RUN_DIR)[key]


@pytest.mark.parametrize(
    "key",
    [
        *("api_key", "API-KEY", "apiKeys", "X-Api-Key", "Authorization", "password", "passwords"),
        *("client_secret", "accessToken", "access_token", "refreshTokens", "Set-Cookie"),
        *("credentials", "private_key", "privateKey", "AWS_SECRET_ACCESS_KEY", "api key"),
    ],
)
@pytest.mark.parametrize("value", ["abc", {"inner": "abc"}, ["abc"]])
def test_a_secret_key_loses_its_value_at_any_depth(key, value):
    assert sanitize_event_data({"a": [{key: value}]}) == {"a": [{key: "[REDACTED]"}]}


def test_counts_and_innocent_names_survive():
    data = {
        "input_tokens": 12,
        "totalTokens": 20,
        "max_tokens": None,
        "output_tokens": "7",
        "tokens": {"input": 1, "output": 2},
        "time_to_first_token": 0.4,
        "token_usage": {"prompt_tokens": 3},
        "author": "Ada",
        "tokenizer": "bpe",
        "note": "cookie recipe",
    }
    assert sanitize_event_data(data) == data


def test_a_numeric_secret_is_not_taken_for_a_count():
    assert set(sanitize_event_data({"password": 1234, "token": 123456}).values()) == {"[REDACTED]"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sent Bearer abc.DEF-123 twice", "sent Bearer [REDACTED] twice"),
        ("with Basic dXNlcjpwYXNz.", "with Basic [REDACTED]."),
        ("Authorization: Digest a=1, b=2\nHost: x", "Authorization: [REDACTED]\nHost: x"),
        ("Cookie: a=1; b=2", "Cookie: [REDACTED]"),
        ("OPENAI_API_KEY=abc123 python x.py", "OPENAI_API_KEY=[REDACTED] python x.py"),
        ("PASSWORD='two words' next", "PASSWORD='[REDACTED]' next"),
        ("password=a&b;c,d'e next", "password=[REDACTED] next"),
        ("password: correct horse battery", "password: [REDACTED]"),
        ('{"token": "a\\"b", "n": 1}', '{"token": "[REDACTED]", "n": 1}'),
        ('{"token": 12345, "n": 1}', '{"token": [REDACTED], "n": 1}'),
        ('{"secrets": {"a": "}", "b": [1]}, "n": 1}', '{"secrets": [REDACTED], "n": 1}'),
        ('{\\"api_key\\": \\"a b\\", \\"n\\": 1}', '{\\"api_key\\": \\"[REDACTED]\\", \\"n\\": 1}'),
        ("{'secret': 'cut off", "{'secret': '[REDACTED]"),
        ("env['API_KEY'] = 'abc'", "env['API_KEY'] = '[REDACTED]'"),
        ("curl -H 'X-Api-Key: abc' host", "curl -H 'X-Api-Key: [REDACTED]' host"),
        ("login --password hunter2 --user x", "login --password [REDACTED] --user x"),
        ("https://x.test/a?token=abc&page=2", "https://x.test/a?token=[REDACTED]&page=2"),
        ("postgres://me:p@ss@db/app", "postgres://me:[REDACTED]@db/app"),
        ("postgres://me:p/ss@db/app", "postgres://me:[REDACTED]@db/app"),
        ("redis://:pass@db", "redis://:[REDACTED]@db"),
        ("key sk-proj-" + "a1" * 12 + " failed", "key [REDACTED] failed"),
        ("密钥sk-" + "a1" * 12, "密钥[REDACTED]"),
        ("ghp_" + "a" * 36, "[REDACTED]"),
        ("sk_live_" + "a" * 24, "[REDACTED]"),
        ("AKIA" + "A1" * 8, "[REDACTED]"),
        ("xoxb-1234-5678-abcd", "[REDACTED]"),
        ("jwt eyJhbGciOi.eyJzdWIiOi.c2ln-_x end", "jwt [REDACTED] end"),
        ("a -----BEGIN PRIVATE KEY-----\nAB/+\n-----END PRIVATE KEY----- b", "a [REDACTED] b"),
        ("a -----BEGIN RSA PRIVATE KEY-----\ncut off", "a [REDACTED]"),
        ("/home/ada/x.csv", "[EXTERNAL_PATH]"),
        ("/home/ada/my files/x y.csv", "[EXTERNAL_PATH]"),
        ("no such file: /home/ada/x.csv.", "no such file: [EXTERNAL_PATH]."),
        ("/home/ada/x.csv not found", "[EXTERNAL_PATH] not found"),
        ('File "/home/ada lovelace/a.py", line 3', 'File "[EXTERNAL_PATH]", line 3'),
        ("in /Users/Ada Lovelace/x.txt now", "in [EXTERNAL_PATH] now"),
        ("see C:\\Program Files (x86)\\App\\a.exe now", "see [EXTERNAL_PATH] now"),
        ("on \\\\server\\share\\a", "on [EXTERNAL_PATH]"),
        ("cat ~/notes.txt", "cat [EXTERNAL_PATH]"),
        ("PATH=/usr/bin:/home/ada/bin", "PATH=[EXTERNAL_PATH]:[EXTERNAL_PATH]"),
        ("file:///home/ada/x", "[EXTERNAL_PATH]"),
        ("找不到/home/ada/x.csv", "找不到[EXTERNAL_PATH]"),
        (f"{RUN_DIR}/artifacts/a.md", "artifacts/a.md"),
        (f"wrote {RUN_DIR}/artifacts/a.md twice", "wrote artifacts/a.md twice"),
        (RUN_DIR, "."),
        (f"{RUN_DIR}/../other/a.md", "[EXTERNAL_PATH]"),
        (f"{RUN_DIR}0/a.md", "[EXTERNAL_PATH]"),
        (f"{RUN_DIR}/.env", "[REDACTED]"),
        ("read /app/.env.local first", "read [REDACTED] first"),
        ("config/.env", "[REDACTED]"),
        ("请看config/子/.env 文件", "请看[REDACTED] 文件"),
        ("sqlplus scott/tiger", "sqlplus scott/[REDACTED]"),
        ('ConvertTo-SecureString "abc"', 'ConvertTo-SecureString "[REDACTED]"'),
        ("load .env.", "load [REDACTED]."),
    ],
)
def test_secrets_and_paths_inside_text_leave_no_part(text, expected):
    assert clean(text) == expected
    assert clean(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        *("a/b", "and/or", "1 / 2", "./src/a.py", "../a/b", "</div>", "输入/输出", "12/31/2026"),
        *("https://example.com/home/ada?next=/a/b", "http://host:8080/a@b", "GET /api/runs/1"),
        *("process.env.HOME", ".venv/bin", "Basic usage", "the bearer of news", "task-management"),
        *("max_tokens=100", "used tokens: 1,200", '{"input_tokens": 12}', "/* note */"),
        *("risk-assessment-report", "a token ring", "std::token::kind"),
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert clean(text) == text


@pytest.mark.parametrize("key", ["url", "route", "endpoint", "baseUrl"])
def test_a_route_stays_but_not_a_secret_in_it(key):
    assert clean("/api/runs?token=abc", key) == "/api/runs?token=[REDACTED]"


def test_the_argument_after_a_secret_flag_is_hidden():
    assert clean(["login", "--api-key", "abc", "-v"]) == ["login", "--api-key", "[REDACTED]", "-v"]


def test_keys_are_sanitized_and_no_value_is_lost_when_they_collide():
    cleaned = sanitize_event_data({"/home/ada/a": 1, "/home/ada/b": 2, 3: 3})
    assert cleaned == {"[EXTERNAL_PATH]": 1, "(2) [EXTERNAL_PATH]": 2, "3": 3}


def test_long_text_is_cut_after_redaction_and_gives_its_length():
    cut = clean("x" * 4050 + " sk-" + "S" * 200 + " " + "y" * 5000)
    assert len(cut) <= 4096
    assert "x… [TRUNCATED from 9255 characters] …y" in cut
    assert "SS" not in cut
    assert clean("x" * 4096) == "x" * 4096


def test_a_long_traceback_keeps_its_start_and_its_exception():
    frames = '  File "/srv/shop/a.py", line 3, in run\n    run(token=token)\n' * 300
    text = f"Traceback (most recent call last):\n{frames}ValueError: no rows"
    cut = sanitize_event_data({"text": text}, workspace="/srv/shop")["text"]
    assert cut.startswith('Traceback (most recent call last):\n  File "a.py", line 3')
    assert cut.endswith("run(token=token)\nValueError: no rows")
    assert 4000 < len(cut) <= 4096


@pytest.mark.parametrize(
    "tail", ["password=abc", "Cookie: a=1\n", "max_tokens=5", "GET /a/b", '"/a b"']
)
def test_a_cut_anywhere_is_stable(tail):
    for length in range(2000, 2035):
        once = clean(f"{'x' * length} {tail} {'y' * 200} {tail} {'z' * length}")
        assert clean(once) == once
        assert len(once) > 3900


@pytest.mark.parametrize(
    "bulk",
    [{"rows": ["x" * 4000] * 300}, {f"key{n}": n for n in range(80_000)}],
    ids=["value", "keys"],
)
def test_an_oversized_object_loses_its_bulk_and_keeps_the_rest(bulk):
    cleaned = sanitize_event_data({"tool_name": "read", "result": {"small": 1} | bulk})
    assert len(json.dumps(cleaned, separators=(",", ":"))) <= 1024 * 1024
    assert (cleaned["tool_name"], cleaned["result"]["small"]) == ("read", 1)
    assert "TRUNCATED" in json.dumps(cleaned)
    assert sanitize_event_data(cleaned) == cleaned


def test_what_json_cannot_carry_becomes_text():
    class Broken:
        def __str__(self):
            raise RuntimeError

    loop = []
    loop += [loop, loop]
    values = [math.nan, -math.inf, "a\ud800", b"\xff ok", datetime(2026, 1, 2, tzinfo=UTC)]
    assert clean([*values, Path("/home/ada"), Broken(), (1,), 10**5000, loop]) == [
        *("NaN", "-Infinity", "a\ufffd", "\ufffd ok", "2026-01-02T00:00:00+00:00"),
        *("[EXTERNAL_PATH]", "<Broken>", [1], "[TRUNCATED integer]", ["[TRUNCATED nesting]"] * 2),
    ]


PIECES = [
    *(
        "token",
        "tokens",
        "password",
        "Bearer ",
        "Basic ",
        "sk-abcdefgh",
        "eyJabcd",
        "--",
        "-----BEGIN A-----",
    ),
    *(
        *"=:\"'\\/@.[]{},;& \n~a1",
        "://",
        ".env",
        "C:",
        "GET ",
        "/home/",
        RUN_DIR,
        "[REDACTED]",
        "报",
    ),
    *("key", "value", "name", "pwd", "auth", "str", " is ", "|", "<", ">", "(", ")", "$", "："),
    *("curl", "mysql", "-u", "-p", "\x1b[0m", "q8Zr3LmX0vTb7KdW", WORKSPACE, "..", "/dev/null"),
]
tricky_text = st.lists(st.sampled_from(PIECES), max_size=14).map("".join)
anything = st.recursive(
    tricky_text | st.text(st.characters()) | st.floats() | st.integers() | st.binary() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(tricky_text, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=500)
@given(st.dictionaries(tricky_text, anything, max_size=4))
def test_any_data_becomes_json_that_a_second_pass_leaves_alone(data):
    once = sanitize_event_data(data, RUN_DIR, WORKSPACE)
    assert json.loads(json.dumps(once, allow_nan=False, ensure_ascii=False).encode()) == once
    assert sanitize_event_data(once, RUN_DIR, WORKSPACE) == once
    assert sanitize_event_data(once, RUN_DIR) == once
    assert sanitize_event_data(once) == once


def test_the_input_is_not_changed():
    data = {"a": {"password": "x"}, "big": sys.maxsize**2}
    assert sanitize_event_data(data)["big"] == sys.maxsize**2
    assert data["a"] == {"password": "x"}
