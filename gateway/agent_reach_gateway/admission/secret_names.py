"""Secrets that can be told by the name that they go under: a key, a header or a variable."""

import re
import unicodedata
from enum import Enum, auto
from functools import lru_cache


class Name(Enum):
    ORDINARY = auto()
    SECRET = auto()
    """Whatever stands under it is a secret."""
    TOKEN = auto()
    """A string under it is a secret. A number is a count, and an object is a record."""
    BARE_TOKEN = auto()
    """As TOKEN, but it may also be a word from a tokenizer or a coin."""
    COOKIE = auto()
    CREDENTIAL = auto()
    PWD = auto()


_LONGEST = 80  # The end of a name decides.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\da-zA-Z_]+")

# These are matched against the words of a name, in lower case and joined by spaces.
_QUESTION = re.compile(r"(?:is|has|use|needs?|requires?|show|hide|forgot|enable|allow) |是否|忘记")
_AFTERWORD = re.compile(
    r" (?:confirm|confirmation|again|value|string|plain|plaintext|base|b|v"
    r"|new|old|prod|production|staging|dev)$"
)
_REMARK = re.compile(r"(?<=\w) ?\([^()]*\)\W*$")  # As on a form: "Password (required):".
_GAP_IN_CHINESE = re.compile(r"(?<=[\u4e00-\u9fff]) (?=[\u4e00-\u9fff])")
_ENDINGS = [
    (
        Name.ORDINARY,
        r"\b(?:page|paging|pagination|next|prev|previous|continuation|continue|cursor|sync|resume"
        r"|idempotency|progress|cancel|cancellation|eos|bos|pad|unk|sep|cls|mask|stop|start|end"
        r"|special|first|last|max|min|per|input|output) ?token"
        r"|\b(?:prior|pre|work|payment|return|insurance|travel) auth(?:ori[sz]ation)?"
        r"|\b(?:image pull|existing|trade|top) secrets?|\bdesign token"
        r"|(?:页|最大|输入|输出)令牌|(?:公开|公共)密钥",
    ),
    (
        Name.SECRET,
        r"pass ?(?:word|phrase)s?|pass ?wd|passcode|secrets?|\w ?(?<!old)(?<!old )pwd"
        r"|\b(?:db|smtp|mail|user|admin|root|ftp|redis|mysql|proxy|auth) pass"
        r"|(?:api|secret|private|\baccess|signing|encryption|\bmaster|\bapp|\bauth|subscription"
        r"|hmac|aes) ?keys?|client key data"
        r"|密[码碼]|口令|[密秘私金][钥鑰]",
    ),
    (Name.PWD, r"pwd"),
    (Name.BARE_TOKEN, r"^(?:(?:from|to|base|quote|buy|sell) )?token"),
    (Name.TOKEN, r"token|(?:access|api|auth|refresh) ?tokens|\bauthori[sz]ation|令牌|權杖"),
    (Name.COOKIE, r"\bcookies?"),
    (
        Name.CREDENTIAL,
        r"\bcredentials?|\bauth|\bbearer|凭据"
        r"|(?:open ?ai|anthropic|claude|gemini|deep ?seek|dash ?scope|azure|stripe) key",
    ),
]
_KINDS = [(kind, re.compile(f"(?:{endings})$")) for kind, endings in _ENDINGS]
_DESCRIPTIVE = re.compile(
    r"\b(?:name|namespace|username|user|id|ref|arn|type|kind|label|title|description|placeholder"
    r"|hint|message|error|status|policy|format|algorithm|version|path|file|url|in|at|scopes?)$"
)

_PLACEHOLDER = re.compile(
    r"\[REDACTED\]|\*+|•+|true|false|null|none|\s*"
    r"|required|optional|pending|approved|granted|denied|必填|(?-i:YOUR_[A-Z_]+)"
    r"|(?-i:\$[A-Z_]+)|\$?\{[\w.]+\}|\$\(\w+\)|\$?\{\{[^{}]*\}\}|<[\w -]+>|%s|%\(\w+\)s",
    re.IGNORECASE,
)
_COIN = re.compile(r"[A-Z]{2,5}|0x[0-9a-fA-F]{40}")
_OPAQUE = re.compile(r"(?=.*[0-9:=])(?:(?:Bearer|Basic) )?[!-~]{8,}")
_LOCATION = re.compile(r"https?://.*|[~.]?/[\w./-]*\.[a-z]{2,4}")


def kind_of(name: str) -> Name:
    return _kind_of(name[-_LONGEST:])


@lru_cache(maxsize=4096)
def _kind_of(name: str) -> Name:
    words = _AFTERWORD.sub("", _words(_REMARK.sub("", unicodedata.normalize("NFKC", name))))
    if _QUESTION.match(words):
        return Name.ORDINARY
    return next((kind for kind, ending in _KINDS if ending.search(words)), Name.ORDINARY)


def describes(name: str) -> bool:
    """Whether a member of a secret-named object tells about the secret, as `secretName` does."""
    return bool(_DESCRIPTIVE.search(_words(name[-_LONGEST:])))


def is_placeholder(text: str) -> bool:
    """Whether a text only stands in for a secret, as `${PASSWORD}` and `****` do."""
    return bool(_PLACEHOLDER.fullmatch(text))


def is_secret(kind: Name, text: str) -> bool:
    """Whether a text is a secret, going by the kind of name that it is under."""
    if kind is Name.ORDINARY or is_placeholder(text):
        return False
    match kind:
        case Name.BARE_TOKEN:
            return not _COIN.fullmatch(text)
        case Name.COOKIE:
            return "=" in text
        case Name.CREDENTIAL:
            return bool(_OPAQUE.fullmatch(text)) and not _LOCATION.fullmatch(text)
        case Name.PWD:
            return not text.startswith("/")  # The shell's working directory.
        case _:
            return True


def _words(name: str) -> str:
    return _GAP_IN_CHINESE.sub("", " ".join(_WORD.findall(name)).lower())
