"""An error on one line. The tracebacks are Python's own."""

import traceback

import pytest

from runlens_stream.explain.reasons import error_line, reason_of


def raised(error, cause=None, depth=30):
    def descend(level):
        if not level:
            raise error from cause
        descend(level - 1)

    try:
        descend(depth)
    except Exception as caught:  # noqa: BLE001
        return caught


def formatted(error):
    return "".join(traceback.format_exception(error))


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (formatted(raised(ValueError("no rows"))), "ValueError: no rows"),
        (formatted(raised(OSError("outer"), raised(KeyError("inner")))), "OSError: outer"),
        (
            formatted(raised(ValueError("2 errors\nage\n  too low"))),
            "ValueError: 2 errors age too low",
        ),
        (formatted(raised(ExceptionGroup("tasks", [raised(OSError("down"))]))), "OSError: down"),
        ("Exit code 1\n" + formatted(raised(ValueError("no rows"))), "ValueError: no rows"),
        (formatted(raised(ValueError("no rows"))).replace("\n", "\\n"), "ValueError: no rows"),
        ("TypeError: x is null\n    at f (a.js:1:2)\n    at g (a.js:3:4)", "TypeError: x is null"),
        ('File "a.csv" is empty', 'File "a.csv" is empty'),
        ("Traceback (most recent call last):", "Traceback (most recent call last):"),
    ],
    ids=range(9),
)
def test_a_traceback_is_shown_by_its_exception(text, line):
    assert error_line(text) == line


def test_a_long_text_keeps_both_ends():
    line = reason_of({"error_message": f"Build log:\n{'ok ' * 2000}\nfatal: no space"})
    assert len(line) <= 300
    assert line.startswith("Build log: ok")
    assert line.endswith("fatal: no space")
