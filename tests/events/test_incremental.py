"""A streamed text, cut anywhere, gives the sanitized whole, and holds back little."""

import random
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runlens_stream import sanitize_event_data
from runlens_stream.events.sanitizing import context, incremental, unsettled
from runlens_stream.events.sanitizing.context import Context
from runlens_stream.events.sanitizing.incremental import IncrementalSanitizer
from runlens_stream.events.sanitizing.text import clean_whole
from tests.events.corpus import FOLDERS, TEXTS
from tests.events.test_sanitize import PIECES
from tests.events.test_secrets import KEYS, made_up

PROSE = "The quick brown fox jumps over the lazy dog, and then it runs home again. "
CHINESE = "这是一段没有空格的中文，它应该逐字流动。"
BASE64 = "\n".join(made_up(50, 64))
PEM = f"-----BEGIN PRIVATE KEY-----\n{BASE64}\n-----END PRIVATE KEY-----\n"
TABLE = "| user | password |\n|---|---|\n"


def cut(text, lengths):
    start = 0
    while start < len(text):
        length = lengths()
        yield text[start : start + length]
        start += length


def assert_streams(text, lengths):
    sanitizer = IncrementalSanitizer(FOLDERS)
    pieces = [piece for chunk in cut(text, lengths) for piece in sanitizer.feed(chunk)]
    pieces += sanitizer.finish()
    assert "".join(pieces) == sanitize_event_data({"response": text}, *FOLDERS)["response"]
    # A server that the pieces are forwarded to sanitizes each alone, and after the others.
    before = Context()
    for piece in pieces:
        assert sanitize_event_data({"response": piece}) == {"response": piece}
        shown, before = before.follow(piece, ())
        assert shown == piece


@pytest.mark.parametrize("share", range(4))
def test_every_case_of_the_sanitizer_cut_at_every_point(share):
    endings = [" and so it goes on and on\nand on\n", "\nnext line\n  more words here ", ""]
    assert len(TEXTS) > 3000
    for index, text in enumerate(TEXTS[share::4]):
        assert_streams(text + endings[index % 3], lambda: 1)


@pytest.mark.parametrize("seed", range(2))
def test_long_answers_of_many_cases_cut_at_any_points(seed):
    chance = random.Random(seed)
    gaps = [" ", "\n", "\n\n", ", ", "\n```\n", f". {PROSE}", CHINESE, f"\n{PROSE * 5}"]
    for _ in range(12):
        text = "".join(case + chance.choice(gaps) for case in chance.sample(TEXTS, 12))
        assert_streams(text, lambda: chance.randint(1, 12))


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*PIECES, *" " * 12]), max_size=20).map("".join), st.integers(1, 5))
def test_any_jumble_of_telling_pieces(text, length):
    assert_streams(text, lambda: length)


@pytest.mark.parametrize(
    "text",
    [
        PEM,
        TABLE + "".join(f"| user {number} | hunter{number} |\n" for number in range(200)),
        "| name | note |\n|---|---|\n" + "| password | varchar2 |\n| token | char8 |\n" * 60,
        f'password = """\n{PROSE * 30}\n"""\n',
        "password: |\n" + f"  {PROSE}\n" * 30 + "port: 5432\n",
        f"<password>{PROSE * 30}</password>",
        f"Use <password> here. {PROSE * 3}</b> and <token> hunter2 </token>",
        f'xml = """<privateKey>\n{BASE64}\n</privateKey>"""',
        f"见https://x.test/a?lang=zh{CHINESE}&sig=Zq8Lr3{CHINESE}&Token=Zq8Lr3{CHINESE}",
        f"见https://x.test/a?lang=zh{CHINESE}/home/ada/a.txt{CHINESE}",
        "curl " + "--header 'Accept: text' \\\n  " * 40 + "-u admin:marzipan x.test\n",
        "INSERT INTO u (name, password) VALUES " + "('me', 'two words'),\n" * 80 + "('a', 'b');",
        f"password=hunter2 {PROSE * 12} echo \\033[0m done",
        f"{CHINESE * 40}见配置/.env，{CHINESE}密钥是sk-{KEYS[0]}{CHINESE}",
        "~ada的文件/a.txt .env.本地.1",
        f"see /shop/cart sk-{KEYS[0] * 3} for the route",
    ],
    ids=lambda text: text[:16],
)
def test_what_spans_many_lines_or_words(text):
    assert_streams(f"{PROSE * 10}\n{text}\n{PROSE * 10}", lambda: 4)


@pytest.mark.parametrize(
    "element",
    [
        f"It is <password>marzipan {PROSE * 3}</password>",
        f"<db>\n  <password>\n marzipan {PROSE * 3}</password>",
        f"<db> <password> marzipan {PROSE * 3}</password>",
        "It is <password> marzipan is so sweet </password>",
        f"It is <secret>\nmarzipan{BASE64}\n</secret>",
    ],
    ids=lambda text: text[:20],
)
def test_an_element_is_not_taken_for_a_stand_in_such_as_your_token(element):
    assert "marzipan" not in clean_whole(element, ())
    assert_streams(element, lambda: 3)


def test_a_pause_after_any_full_stop_lets_no_part_of_a_secret_go():
    texts = [text for text in TEXTS if "." in text]
    assert len(texts) > 500
    for text in texts:
        sanitizer = IncrementalSanitizer(FOLDERS)
        pieces = []
        for chunk in re.split(r"(?<=\.)", text):
            pieces += sanitizer.feed(chunk) + sanitizer.pause()
        assert "".join(pieces + sanitizer.finish()) == clean_whole(text, FOLDERS)


def test_a_piece_is_never_too_long_for_an_event():
    sanitizer = IncrementalSanitizer(())
    pieces = sanitizer.feed(PROSE * 5000) + sanitizer.feed("x" * 300_000) + sanitizer.finish()
    assert "".join(pieces) == PROSE * 5000 + "x" * 300_000
    assert max(map(len, pieces)) <= 64 * 1024


def lags(text):
    """After each character, how many are held back."""
    sanitizer = IncrementalSanitizer(FOLDERS)
    shown = 0
    for count, character in enumerate(text, 1):
        shown += len("".join(sanitizer.feed(character)))
        yield count - shown


@pytest.mark.parametrize(
    ("text", "most"),
    [
        (PROSE * 30, 6),
        ("The key to a good password is its length, and a token can't be 'read'. " * 20, 9),
        ("Send the zip over http, or design a session for it - and/or not.\n" * 20, 7),
        (CHINESE * 60, 0),
        (f"请访问https://example.com/docs?lang=zh了解更多，{CHINESE * 20}", 40),
        (f"Replace <password> with yours. {PROSE * 30}", 110),
        (f"```\ncurl -H 'Authorization: Bearer <token>'\n```\n{PROSE * 30}", 150),
        (f"请把<API_KEY>换成你的。{CHINESE * 30}", 110),
        ("请用Python写一个函数，然后把密码和令牌保存好。" * 40, 6),
        ("```python\ndef add(a, b):\n    return a + b  # the sum\n```\n" * 20, 9),
        ("| city | people |\n|---|---|\n" + "| Paris | 2,100,000 |\n" * 40, 9),
        ("def f(token: str):\n    token = next(tokens)\n    print(a, b)\n    return 1\n" * 9, 60),
    ],
    ids=lambda value: str(value)[:16],
)
def test_ordinary_text_flows_word_by_word(text, most):
    assert max(lags(text)) <= most


@pytest.mark.parametrize(
    "secret", [f"sk-{KEYS[0]}", "password=hunter2", "/home/ada/a.txt", PEM], ids=lambda s: s[:9]
)
def test_the_text_flows_again_a_few_words_after_a_secret(secret):
    sanitizer = IncrementalSanitizer(())
    text = f"It is {secret} and then it goes on " + ("and on " * 20 if secret == PEM else "")
    shown = "".join(piece for character in text for piece in sanitizer.feed(character))
    assert "and then it goes on " in shown


@pytest.mark.parametrize(
    ("start", "unit"),
    [
        ("", PROSE),
        ("", CHINESE),
        ("", "x"),
        ("", "key: "),
        ("", "/a/b "),
        ('password = "', PROSE),
        ("-----BEGIN PRIVATE KEY-----\n", "MIIEvQIBADANBg\n"),
        (TABLE, "| me | x1 |\n"),
        ("curl ", "-a b "),
    ],
)
def test_the_work_grows_no_faster_than_the_text(start, unit, monkeypatch):
    examined = []

    def counting(function):
        def count(text, *rest):
            examined.append(len(text))
            return function(text, *rest)

        return count

    for module in (context, incremental, unsettled):
        monkeypatch.setattr(module, "clean_whole", counting(clean_whole))
    monkeypatch.setattr(incremental, "end_of_words", counting(unsettled.end_of_words))

    def work(length):
        examined.clear()
        sanitizer = IncrementalSanitizer(())
        for chunk in cut(start + unit * (length // len(unit)), lambda: 200):
            sanitizer.feed(chunk)
        sanitizer.finish()
        return sum(examined)

    assert work(30_000) < 25 * work(3000)  # a square would give a hundred times as much
