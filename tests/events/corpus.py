"""Every text that the sanitizer's tests hold, so that a new case is also tried in chunks."""

from tests.events import test_paths, test_sanitize, test_secrets

SECRETS = ["marzipan", *test_secrets.PASSWORDS, *test_secrets.KEYS[::5], "two words", "中文1a"]
FOLDERS = (test_sanitize.RUN_DIR, test_paths.WORKSPACE)


def _texts_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _texts_in(item)


def _parameters(test):
    marks = [mark for mark in getattr(test, "pytestmark", ()) if mark.name == "parametrize"]
    return [text for mark in marks for text in _texts_in(mark.args[1])]


def _cases(module, fillings):
    for name, test in vars(module).items():
        if name.startswith("test_"):
            parameters = _parameters(test)
            paths = [text for text in parameters if module is test_paths and text.startswith("/")]
            for text in parameters:
                yield from (text.replace("§", filling) for filling in paths or fillings)


TEXTS = list(
    dict.fromkeys(
        [
            *_cases(test_secrets, SECRETS),
            *_cases(test_sanitize, SECRETS),
            *_cases(test_paths, [test_paths.WORKSPACE]),
        ]
    )
)
