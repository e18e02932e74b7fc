"""Secrets that can be told by their shape, wherever they stand in a text.

Every pattern must stay linear: it starts only at the start of a run of the characters that it
repeats, or at a mark that the repetition cannot cross.
"""

import re
from datetime import date

from agent_reach_gateway.admission.secret_names import Name, is_placeholder, is_secret, kind_of

REDACTED = "[REDACTED]"

_KEY_FORMATS = (
    r"reach_[0-9a-f]{16}_[\w-]{43}",
    r"whsec_[A-Za-z0-9+/]{24,}+={0,2}",  # Standard Webhooks and Stripe
    r"sk-(?:proj|svcacct|admin|ant|or|lf)-(?=[a-z_-]*+[A-Z0-9])[\w-]{20,}+",  # OpenAI, Anthropic
    r"sk-(?=[a-z]*+[A-Z0-9])[A-Za-z0-9]{20,}+[\w-]*+",  # OpenAI, DeepSeek, DashScope, Moonshot
    r"(?:AKIA|ASIA)[A-Z0-9]{16}",  # AWS
    r"gh[pousr]_[A-Za-z0-9]{36,}+|github_pat_\w{50,}+",
    r"gl(?:pat|dt|rt|ptt|cbt|oas)-[\w-]{20,}+(?:\.[0-9a-z]{2}\.[0-9a-z]{9})?",  # GitLab
    r"(?:xox[abeprs]|xapp)-[0-9][A-Za-z0-9-]{15,}+",  # Slack
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}+",  # Stripe
    r"AIza[\w-]{35}|GOCSPX-[\w-]{28}|ya29\.[\w-]{20,}+",  # Google
    r"hf_[A-Za-z0-9]{34,}+",  # Hugging Face
    r"LTAI[A-Za-z0-9]{12,20}",  # Alibaba Cloud
    r"AKID[A-Za-z0-9]{32}",  # Tencent Cloud
    r"npm_[A-Za-z0-9]{36}",
    r"pypi-AgE[\w-]{50,}+",
    r"gsk_[A-Za-z0-9]{48,}+|xai-[A-Za-z0-9]{60,}+|pplx-[A-Za-z0-9]{48}",  # Groq, xAI, Perplexity
    r"tvly-(?:dev-|prod-)?[A-Za-z0-9]{32}|nvapi-[\w-]{60,}+",  # Tavily, NVIDIA
    r"lsv2_(?:pt|sk)_[0-9a-f]{32}_[0-9a-f]{10}|r8_[A-Za-z0-9]{37}",  # LangSmith, Replicate
    r"SG\.[\w-]{22}\.[\w-]{43}",  # SendGrid
    r"dckr_pat_[\w-]{27,}+|hvs\.[\w-]{24,}+|do[por]_v1_[0-9a-f]{64}",  # Docker, Vault, DigitalOcean
    r"eyJ[\w-]{10,}+\.[\w-]*+\.[\w-]{16,}+(?:\.[\w-]++\.[\w-]{16,}+)?",  # JWT, signed or encrypted
    r"eyJ[\w-]{10,}+\.eyJ[\w-]++\.[\w-]*+",  # JWT with a short signature, or none
)
# Within base64 data a prefix turns up by chance, so a key must start a word or follow an escape.
_KEY = re.compile(
    r"(?:(?<![\w-])|(?<=\\[nrt])|(?<=%[23][0-9A-D]))"
    rf"(?:{'|'.join(_KEY_FORMATS)})(?![A-Za-z0-9])",
    re.ASCII,
)
_AUTHORIZATION = re.compile(
    r"(authorization[\\\"']*+ ?[:=] ?[\\\"']*+(?:bearer|basic|token) )"
    r"(?=[\w.~+/-]*?(?-i:[0-9=]|[a-z][A-Z]))[\w.~+/-]{12,}+=*+",
    re.ASCII | re.IGNORECASE,
)
_BEARER = re.compile(r"(\bBearer )(?=[A-Za-z_.~+/-]*+[0-9])[\w.~+/-]{24,}+=*+", re.ASCII)
_CONNECTION_STRING = re.compile(
    r"""(;\ ?(?:Password|Pwd|PWD|AccountKey|SharedAccessKey)=)([^\s;"'\\]++)"""
)
_SLACK_HOOK = re.compile(r"(hooks\.slack\.com/services/T\w++/B\w++/)\w{20,}+", re.ASCII)

_PRIVATE_KEY = re.compile(
    r"(?P<begin>-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----)"
    r"(?P<body>(?:[^-]++|-(?!----))*+)"
    r"(?P<end>-----END [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----)?"
)
_KEY_MATERIAL = re.compile(r"[A-Za-z0-9+/]{40}|\A[A-Za-z0-9+/=\s\\]{8,}+\Z")
_KEY_LINES = re.compile(
    r"(?:(?:\s|\\++[nr])*+(?:[A-Za-z0-9+/=]{16,}+|(?:Proc-Type|DEK-Info): [\w,-]++))++"
)

_URL_PASSWORD = re.compile(
    r"""(://(?!\[[0-9a-f]*:)[^\s:/?\#"'<>]*+:)
    (?![0-9]{1,5}(?:[?\#,;)|\]]|[^!-~]))  # That is a port, and the @ belongs to what follows.
    ([^\s/@"<>]++(?:@[\w!\#?$%^&*+=.~-]*+(?=@))*+)(?=@)(?!@sha256:)""",
    re.VERBOSE | re.ASCII,
)
# A generated password, pasted without escaping. In a web address that would be a path.
_URL_PASSWORD_WITH_SLASH = re.compile(
    r"((?<!http)(?<!https)://[\w.-]*+:)(?![0-9]{1,5}/)([A-Za-z0-9+/=]++)(?=@)(?!@sha256:)", re.ASCII
)
_FILLED_IN_BY_CODE = re.compile(r"://(?:\$[\w{]|\{|%[sv]).*?:(?:\$[\w{].*|\{.*\}|%[sv])")
_URL = re.compile(r"://\S++")
_URL_PARAMETER = re.compile(r"([?&;]([\w.-]++)=)([\w.~%+/=!*$@-]++)", re.ASCII)

_RESIDENT_ID = re.compile(
    r"(?:(?<![A-Za-z\d])|(?<=\\[nrt]))(?<!\d\.)\d{17}[\dXxＸｘ](?![A-Za-z\d])"
)
_PROVINCES = {
    *(*range(11, 16), *range(21, 24), *range(31, 38), *range(41, 47)),
    *(*range(50, 55), *range(61, 66), 71, 81, 82, 83),
}

_SHORTEST_WORD = 16
_LONG_WORD = re.compile(rf"[A-Za-z\d_+/-]{{{_SHORTEST_WORD}}}")
_ROUNDS = 4
_LONGEST_TEMPLATE = 200


def scrub(text: str) -> str:
    """The text with its secrets replaced; the same object if it has none."""
    if len(text) < _SHORTEST_WORD and "://" not in text:
        return text
    # Replacing one secret can uncover the edge of the next.
    for _ in range(_ROUNDS):
        cleaner = _scrub_once(text)
        if cleaner == text:
            return text
        text = cleaner
    return REDACTED


def _scrub_once(text: str) -> str:
    """The cheap tests spare most texts every search."""
    if "PRIVATE KEY" in text:
        text = _PRIVATE_KEY.sub(_without_private_key, text)
    if "://" in text:
        text = _URL_PASSWORD.sub(_without_url_password, text)
        text = _URL_PASSWORD_WITH_SLASH.sub(_without_url_password, text)
        text = _URL.sub(lambda url: _URL_PARAMETER.sub(_without_url_parameter, url[0]), text)
        text = _SLACK_HOOK.sub(rf"\1{REDACTED}", text)
    if "uthorization" in text or "UTHORIZATION" in text:
        text = _AUTHORIZATION.sub(rf"\1{REDACTED}", text)
    if "Bearer " in text:
        text = _BEARER.sub(rf"\1{REDACTED}", text)
    if ";" in text:
        text = _CONNECTION_STRING.sub(_without_password, text)
    if _LONG_WORD.search(text):
        text = _KEY.sub(REDACTED, text)
        text = _RESIDENT_ID.sub(_without_resident_id, text)
    return text


def _without_private_key(block: re.Match[str]) -> str:
    """The markers alone, as in code that parses keys, are no secret. A key cut short is one."""
    body = block["body"]
    if block["end"]:
        return REDACTED if _KEY_MATERIAL.search(body) else block[0]
    lines = _KEY_LINES.match(body)
    return REDACTED + body[lines.end() :] if lines else block[0]


def _without_url_password(found: re.Match[str]) -> str:
    """A password may start with $, but not when the user's name is a variable too."""
    is_code = len(found[0]) < _LONGEST_TEMPLATE and _FILLED_IN_BY_CODE.fullmatch(found[0])
    return found[0] if is_code else _without_password(found)


def _without_password(found: re.Match[str]) -> str:
    return found[0] if is_placeholder(found[2]) else found[1] + REDACTED


def _without_url_parameter(found: re.Match[str]) -> str:
    # A link with a bare `token` is nearly always meant to be followed, as a signed one is.
    kind = kind_of(found[2])
    secret = kind in (Name.SECRET, Name.TOKEN) and found[3] != "$" and is_secret(kind, found[3])
    return found[1] + REDACTED if secret else found[0]


def _without_resident_id(found: re.Match[str]) -> str:
    return REDACTED if is_resident_id(found[0]) else found[0]


def is_resident_id(code: str) -> bool:
    """Whether 17 digits and a digit or X have a province, a birth date and their check digit."""
    try:
        born = date(int(code[6:10]), int(code[10:12]), int(code[12:14]))
    except ValueError:
        return False
    digits = [int(each) if each.isdecimal() else 10 for each in code]
    checksum = sum(digit << place for place, digit in enumerate(reversed(digits)))  # MOD 11-2
    return int(code[:2]) in _PROVINCES and 1900 <= born.year < 2100 and checksum % 11 == 1
