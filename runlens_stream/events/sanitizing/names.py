"""What the name of a key, variable, header or flag says about its value."""

import re
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

LONGEST_NAME = 96


class Telling(IntEnum):
    NO = 0
    FAINT = 1  # `stripe_key`: a secret if it looks random
    LIKELY = 2  # `auth`: a secret unless it is plain words or a number
    SURE = 3  # `password`: a secret unless it is a placeholder


class Name(NamedTuple):
    telling: Telling
    word: str = ""  # the word that tells, in its usual spelling: `password` for `DB_PWD`


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_FOREIGN = {
    "password": "密码 密碼 口令 パスワード 비밀번호 пароль contraseña",
    "key": "密钥 密鑰 秘钥 私钥 キー",
    "token": "令牌 トークン 토큰",
}
FOREIGN_STEMS = tuple(" ".join(_FOREIGN.values()).replace("キー", "apiキー").split())
# Every telling name holds one of these or of the foreign stems, in lower case.
STEMS = (
    *("pass", "pw", "secret", "token", "key", "auth", "cookie", "cred"),
    *("jwt", "sig", "sess", "psk", "_pat", "otp", "bearer"),
)

STEM = re.compile("|".join((*STEMS, *FOREIGN_STEMS)))

# These tell even with a word stuck on before them, as in PGPASSWORD.
_ENDING = re.compile(
    r"(?:(?P<password>pass(?:word|wd|phrase|code|wort)|(?:db|store|key|require)pass)"
    r"|(?P<key>(?:api|secret|access|private|priv|auth)key)|(?P<secret>secret)|(?P<token>token)"
    r"|(?P<cookie>cookie)|(?P<credential>credential)|(?P<authorization>authorization))s?\Z"
)
_WHOLE_WORDS = {
    **dict.fromkeys(("pass", "pwd", "pw", "psk", "sshpass"), Name(Telling.SURE, "password")),
    **dict.fromkeys(("creds", "masterauth"), Name(Telling.SURE, "credential")),
    **dict.fromkeys(("auth", "jwt", "jsessionid", "phpsessid"), Name(Telling.LIKELY, "auth")),
    **dict.fromkeys(("otp", "totp"), Name(Telling.SURE, "token")),
    **dict.fromkeys(("key", "keys"), Name(Telling.FAINT, "key")),
    **dict.fromkeys(("sig", "pat", "bearer"), Name(Telling.FAINT, "signature")),
}
_SECRET_KEYS = word_set(
    "api secret access private priv signing encryption decryption master account license licence"
    " subscription ssh client app application session shared hmac deploy auth service admin"
    " crypto aes consumer functions webhook role"
)
_SECRET_TOKENS = word_set("access refresh auth api bearer session id oauth secret")
# After one of these, the telling word has another sense.
_PAGING = "page next continuation pagination cursor sync resume delta skip starting"
_OTHER_SENSE = {
    "token": word_set(
        f"{_PAGING} prev previous idempotency cancel cancellation progress eos bos pad unk sep"
        " cls mask stop start end special first last per"
    ),
    "key": word_set(
        "public pub cache primary foreign sort partition idempotency object row range hash dedup"
        " routing lookup group unique map issue project host evaluated start"
    ),
    "password": word_set("first second third last next single multi one render forward backward"),
}
_QUESTIONS = word_set(
    "has is use uses needs require requires with no show hide allow include enable max min num"
)
# After the telling word, these say where the secret is, what it is like, or that it is the secret.
_POINTERS = word_set(
    "id ids url uri endpoint path file filename dir name names arn ref fingerprint digest sha"
)
_TRAITS = word_set(
    "type kind count counts length len size usage used limit limits budget cost price total rate"
    " per expires expiry expiration expired ttl lifetime timeout at time ms seconds age policy"
    " field label prompt hint required enabled disabled valid set present status state error"
    " exception message method mode scheme provider source format prefix version scope scopes"
    " index details strength reset changed min max class manager store domain user username env"
    " var pattern regex helper"
)
_VALUES = word_set(
    "value val string str text data base b binary bytes hex raw plain confirmation confirm new old"
    " prod production dev staging test live primary secondary pem json"
)
_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_NOTHING = Name(Telling.NO)


def read_name(name: str) -> Name:
    return _read(name[-LONGEST_NAME:])


@lru_cache(maxsize=8192)
def _read(name: str) -> Name:
    lowered = name.lower()
    if not STEM.search(lowered):
        return _NOTHING
    if not name.isascii() and lowered.endswith(FOREIGN_STEMS):
        word = next(w for w, stems in _FOREIGN.items() if lowered.endswith(tuple(stems.split())))
        return Name(Telling.SURE, word)
    words = [word.lower() for word in _WORD.findall(name)]
    found = max((_read_word(words, index) for index in range(len(words))), default=_NOTHING)
    if found.telling < Telling.SURE and (ending := _ENDING.search("".join(words))):
        # An odd spelling, such as PassWord, has split the telling word.
        is_split = len(ending[0]) > len(words[-1]) and ending.lastgroup != "key"
        found = Name(Telling.SURE, str(ending.lastgroup)) if is_split else found
    member = name.rpartition(".")[2]
    if found.telling > Telling.FAINT and member != name and member.lower() not in _VALUES:
        is_telling = _read(member).telling or member.isdigit()
        if not is_telling:  # token.py, password.length
            return Name(Telling.FAINT, found.word)
    return found


def _read_word(words: list[str], index: int) -> Name:
    word, after = words[index], words[index + 1 :]
    before = words[index - 1] if index else ""
    if ending := _ENDING.search(word):
        telling, sense = Telling.SURE, str(ending.lastgroup)
        before = word[: ending.start()] or before
    elif word == "signature" and before in ("access", "hub", "amz", "goog", "webhook"):
        telling, sense = Telling.LIKELY, word
    elif word in _WHOLE_WORDS:
        telling, sense = _WHOLE_WORDS[word]
    else:
        return _NOTHING
    is_short = word in _WHOLE_WORDS
    if before in _OTHER_SENSE.get(sense, ()) and (is_short or sense == "token"):
        return _NOTHING
    if word in ("key", "keys") and before in _SECRET_KEYS:
        telling = Telling.SURE
    elif word in ("key", "keys") and (after or not before):
        sense = "index"  # unlike `mailgun_key`, it says nothing of a service
    elif word.endswith("tokens") and before not in _SECRET_TOKENS:
        telling = Telling.FAINT
    elif word == "pat" and before:
        telling = Telling.LIKELY
    if words[index:] == ["secret", "id"]:  # in Vault, that is the secret
        return Name(Telling.LIKELY, sense)
    if after and after[-1] in _POINTERS:
        return _NOTHING
    is_question = index > 0 and words[0] in _QUESTIONS
    if is_question or not _TRAITS.isdisjoint(after):
        telling = Telling.FAINT
    elif not _VALUES.issuperset(after) and (word == "pass" or sense not in ("password", "key")):
        telling = min(telling, Telling.LIKELY)
    return Name(telling, sense)
