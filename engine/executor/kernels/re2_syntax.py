"""RE2 patterns for Python's `re`. Only what is known to mean the same is let through."""

from __future__ import annotations

import re

from ...support.errors import Unsupported, quote

_POSIX = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r"\t ",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r"\t-\r ",
    "upper": "A-Z",
    "word": r"\w",
    "xdigit": "0-9A-Fa-f",
}
_SPACE = r"\t\n\f\r "  # Python's has \v too
_RESPELT = {"$": r"\Z", r"\z": r"\Z", r"\s": f"[{_SPACE}]", r"\S": f"[^{_SPACE}]"}

_ESCAPE = r"\\(?:[dDwWafnrtv!-/:-@\[-`{-~]|x[0-9A-Fa-f]{2})"
_MEMBER = re.compile(rf"\[:(?:{'|'.join(_POSIX)}):\]|\\s|{_ESCAPE}|[^\\\[\]]")
_TOKEN = re.compile(
    rf"""\[\^?(?:{_MEMBER.pattern})+\] | {_ESCAPE} | \\[sSbAz]
    | \((?:\?:|\?P<\w+>|(?!\?))
    | (?:[*+?]|\{{\d{{1,3}}(?:,\d{{0,3}})?\}})\??(?![*+?{{])
    | [^\\\[({{*+?]""",
    re.VERBOSE | re.ASCII,
)


def compile_re2(pattern: str, for_ascii_text: bool) -> re.Pattern[str]:
    """Ignoring case is taken only for ASCII, beyond which the two fold letters differently."""
    folds = pattern.startswith("(?i)") and pattern.isascii() and for_ascii_text
    body = pattern.removeprefix("(?i)") if folds else pattern
    tokens = _TOKEN.findall(body)
    try:
        if "".join(tokens) == body:
            return re.compile("".join(map(_in_python, tokens)), re.ASCII | (re.I if folds else 0))
    except re.error:
        pass
    raise Unsupported(f'the pattern {quote(pattern)} needs RE2; use backend="onnxruntime"')


def _in_python(token: str) -> str:
    if not token.startswith("["):
        return _RESPELT.get(token, token)
    if "--" in token:
        raise re.error("Python may take this for a difference of sets")
    return f"[{_MEMBER.sub(_member, token[1:-1])}]"


def _member(match: re.Match[str]) -> str:
    text = match[0]
    if text.startswith("[:"):
        return _POSIX[text[2:-2]]
    return _SPACE if text == r"\s" else f"\\{text}" if text in "&|~" else text
