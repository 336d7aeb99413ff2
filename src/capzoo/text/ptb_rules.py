"""What counts as a Penn Treebank token: the patterns that `ptb.scan` tries, and how their matches are spelled."""

import re
from collections.abc import Callable
from functools import cache

Rewrite = Callable[[str], str]

# pycocoevalcap also means to drop brackets, but lists them in upper case, so "-lrb-" survives there and here.
DROPPED = frozenset(["''", "'", "``", "`", ".", "?", "!", ",", ":", "-", "--", "...", ";"])

# Abbreviations keep their full stop. Their case is free, except where lower case would be an ordinary word.
_CLOSING = (  # these may end a sentence, so they split from one letter after the stop: "etc.a" is two tokens
    "(?i:jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec|mon|tues?|wed|thu(?:rs)?|fri"
    "|ala|ariz|calif|colo|conn|ct|dak|fla|ga|ind|kans?|ky|md|mich|minn|mo|mont|neb|nev|okla|penn|tenn|va|vt|wisc?|wyo"
    "|inc|cos?|corp|pp?t(?-i:[ye])s?|ltd|plc|rt|bancorp|bhd|assn|univ|intl|sys"
    r"|tel|est|ext|sq|jr|sr|bros|(?:ed|ph)\.d|blvd|rd|esq|etc|al|seq|bldg)"
    "|A(?i:z|rk)|D(?i:el)|I(?i:ll)|L(?i:a)|M(?i:ass|iss)|O(?i:re)|P(?i:a)|T(?i:ex)|W(?i:ash)"
)
_OPENING = (
    "(?i:mrs?|ms|drs?|profs?|sens?|reps?|attys?|lt|col|gen|messrs|govs?|adm|rev|maj|sgt|cpl|pvt|capt|ste?|ave|pres"
    "|lieut|hon|brig|co?mdr|pfc|spc|supts?|det|mme|mlle|mt|ft|adj|adv|asst|assoc|ens|insp|msgr|sfc"
    "|vs|alex|wm|jos|cie|cf|treas|ph|dept|invt|elec|natl|m(?-i:[ft])g)"
)
_BEFORE_NUMBER = "(?i:ca|figs?|prop|nos?|art|pp|op)"
_SENTENCE_OPENERS = (
    "A About According Additionally After An As At But Earlier He Her Here However If In It Last Many More Mr. Ms. "
    "Now Once One Other Our She Since So Some Such That The Their Then There These They This We What When While Yet You"
)
_FILE_TYPES = (
    "(?i:bat|bmp|c|cgi|class|cpp|dll|docx?|exe|gif|gz|h|html?|jar|java|jpe?g|mov|mp3|pdf|php|pl|png|ppt|ps|py|sql|tar"
    "|txt|wav|x|xml|zip)"
)
_RUN_TOGETHER = "(?i:can(?=not)|gon(?=na)|wan(?=na)|got(?=ta)|lem(?=me)|gim(?=me))"
_ABBREVIATION = rf"(?=[A-Za-z]+\.)(?:{_CLOSING}|{_OPENING}|{_BEFORE_NUMBER}|[A-Za-z])\."

# A shortcut past the rules: letters, then a space or a stop that is sure to be dropped.
PLAIN_WORD = rf"(?!{_RUN_TOGETHER}|{_ABBREVIATION})([A-Za-z]+)[.,]?(?=[ \n])"
# Text without spaces whose last token may run on past a space, or depend on what comes after it.
LOOKS_AHEAD = rf"\d\)?$|(?:^|[^A-Za-z]|['’][A-Za-z]{{1,2}})(?:[A-Za-z]|{_BEFORE_NUMBER})\.$|<"

# The patterns see every letter outside ASCII as this one. A class of all letters would take far longer to compile.
OTHER_LETTER = "é"
# Accents and vowel signs that the jar reads as part of a word. It drops those of other scripts.
_MARKS = (
    r"\xad\u02c2-\u02c5\u02d2-\u02df\u02e5-\u036f\u0375\u0378\u0379\u0384\u0385\u03f6\u0483-\u0487\u055a-\u055f"
    r"\u0591-\u05bd\u05bf\u05c1\u05c2\u05c4\u05c5\u05c7\u0615-\u061a\u064b-\u065e\u0670\u06d6-\u06ef\u06fd\u06fe"
    r"\u070f\u0711\u0730-\u074f\u07a6-\u07b0\u07eb-\u07f3\u0900-\u0903\u093c\u093e-\u094e\u0951-\u0955\u0962\u0963"
    r"\u0981-\u0983\u09bc-\u09c4\u09c7\u09c8\u09cb-\u09cd\u09d7\u09e2\u09e3\u0a01-\u0a03\u0a3c\u0a3e-\u0a4f"
    r"\u0a81-\u0a83\u0abc-\u0acf\u0b82\u0bbe-\u0bc2\u0bc6-\u0bc8\u0bca-\u0bcd\u0c01-\u0c03\u0c3e-\u0c56"
    r"\u0d3e-\u0d44\u0d46-\u0d48\u0e30-\u0e3a\u0e47-\u0e4e\u0eb1-\u0ebc\u0ec8-\u0ecd\u1885\u1886"
)
_SYMBOLS = (
    r"+%&~^|\\=/<>\xa5-\xa9\xac\xae-\xba\xd7\xf7\xa1\xbf\u037e\u0387\u0589\u05be\u05c0\u05c3\u05c6\u05f3\u05f4"
    r"\u0600-\u0603\u0606-\u060c\u0614\u061b\u061e\u061f\u066a\u066d\u06d4\u0700-\u070d\u07f6-\u07f8\u0964\u0965"
    r"\u0e3f\u0e4f\u1fbd\u2016\u2017\u2020-\u2023\u2030-\u2038\u203b\u203e-\u2042\u2044\u207a-\u207f\u208a-\u208e"
    r"\u20a4\u2100-\u214f\u2155-\u215e\u2190-\u2bff\u3001\u3002\u3012\u30fb\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40"
    r"\uff5b-\uff65\uffe0\uffe1\uffe5\uffe6"
)
_SPELLINGS = {
    **{"(": "-lrb-", ")": "-rrb-", "[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"},
    **{"¢": "cents", "£": "#", "¤": "$", "\x80": "$", "₠": "$", "€": "$"},
    **{"¼": "1/4", "½": "1/2", "¾": "3/4", "⅓": "1/3", "⅔": "2/3", "&amp;": "&", "&lt;": "<", "&gt;": ">"},
}
_QUOTES = str.maketrans(
    {**dict.fromkeys("\x91‘‛‹", "`"), **dict.fromkeys("\x92’›", "'")}
    | {**dict.fromkeys("\x93“«", "``"), **dict.fromkeys("\x94”»", "''")}
)


@cache
def rules() -> list[tuple[re.Pattern[str], Rewrite | None]]:
    """Patterns in order of precedence, each with the function that respells its token, if any."""
    letters = f"A-Za-z{OTHER_LETTER}"
    letter, alnum = f"[{letters}]", rf"[{letters}\d]"
    accented = "&[aeiouAEIOU](?i:acute|grave|uml);"
    initial, inner = f"(?:[{letters}{_MARKS}]|{accented})", rf"(?:[{letters}{_MARKS}\d]|{accented})"
    part = f"{initial}{inner}*"
    word = rf"{part}(?:[.!?]{part})*"  # a stop with no space after it does not split: "fork.a"
    apostrophe = "(?:['\x92’]|&apos;)"
    tick = "(?:['\x92’`\x91‘‛]|&apos;)"
    clitic = f"{apostrophe}(?i:[msd]|re|ve|ll)"
    negation = f"[nN]{tick}[tT]"
    acronym = r"[A-Za-z](?:\.[A-Za-z])+"
    elided = f"(?:[dDoOlL]{tick}{alnum})?{alnum}+"  # "o'clock"
    compound = f"{elided}(?:[-_\u058a\u2010\u2011]{elided})*"
    dotted_compound = rf"[A-Za-z0-9][A-Za-z0-9.,\xad]*(?:-(?:{acronym}\.|[A-Za-z0-9\xad]+))+"  # "3.5-inch"
    company = "[A-Z]+(?:(?:&(?i:amp);|[+&])[A-Z]+)+"  # "AT&T"
    slashed = "[A-Za-z0-9]+(?:-[A-Za-z]+){0,2}"
    name = "[A-Za-z][A-Za-z0-9_:.-]*"
    attribute = rf"""{name}(?: *= *(?:'[^'\n]*'|"[^"\n]*"))?"""
    tag = rf"<(?:[!?][A-Za-z-][^>\n]*|{name}(?: +{attribute})* */?|/{name}) *>"
    path = r"""[^\s"<>|()]+[^\s"<>|.!?(){},-]"""
    opener = "|".join(f"{word[0]}(?i:{re.escape(word[1:])})" for word in _SENTENCE_OPENERS.split())
    eye = "[-^x=~<>']"
    table: list[tuple[str, Rewrite | None]] = [
        (r"(?i:c\+\+|[cf]#)", None),
        (f"(?P<token>{_RUN_TOGETHER})(?i:not|na|ta|me)", None),
        ("(?P<token>'[tT])(?i:is|was)", None),
        (tag, None),
        ("&(?i:md|mdash|ndash);|[\x96\x97–—―]", _drop),
        ("&(?i:amp|lt|gt);|[][(){}¢£¤\x80₠€¼½¾⅓⅔]", _respell),
        ("&(?i:ht|tl|ur|lr|qc|ql|qr|odq|cdq|#[0-9]+);", None),
        (f"(?P<token>{word}){clitic}", _unescape),
        (f"(?P<token>[A-Za-z\xad]*[A-MO-Za-mo-z]\xad*){negation}", _unescape),
        (word, _unescape),
        # Words that keep their apostrophe.
        (f"{apostrophe}(?i:n{apostrophe}?|em|till?|cause|[2-9]0s)|(?i:[ldj]|dunkin|somethin|ol){apostrophe}", None),
        (f"[A-HJ-XZn]{tick}{letter}{{2,}}", None),
        (f"{letter}+[aeiouyAEIOUY]{tick}[aeiouA-Z]{letter}*", None),
        (rf"(?i:cont'd\.?|nor'easter|c'mon|e'er|s'mores|ev'ry|li'l|nat'l|o{tick}o)", None),
        (f"(?P<token>[yY]{apostrophe}){letter}", None),
        # Addresses.
        (f"(?i:https?)://{path}", None),
        (rf"""(?i:www)\.(?:[^\s"<>|.!?(){{}},]+\.)+[A-Za-z]{{2,4}}(?:/{path})?""", None),
        (rf"""(?:[^\s"`'|!(){{}}$,-_]+\.)+(?i:com|net|org|edu)(?:/{path})?""", None),
        (r"""(?:<|&lt;)?[A-Za-z0-9][^\s"<>|(){}]*@(?:[^\s"<>|(){}.]+\.)*[^\s"<>|(){}.]+>?""", None),
        (f"@[A-Za-z_][A-Za-z_0-9]*|#{initial}+", None),
        (f"(?P<token>{clitic}|{negation})[^A-Za-z]", _straighten),
        # Numbers.
        (r"\d{1,2}[-/]\d{1,2}[-/]\d{2,4}", None),
        (r"[-+]?(?:\d*(?:[.:,\xad\u066b\u066c]\d+)+|\d+)", _unescape),
        ("[⁺⁻₊₋]?(?:[⁰¹²³⁴-⁹]+|[₀-₉]+)", None),
        (r"(?:\d{1,4}[- ])?\d{1,4}(?:\\?/|⁄)\d{1,4}", None),
        (
            rf"(?i:-[lr][rcs]b-|c\.d\.s|pro-|anti-|s&(?:amp;)?(?:p-500|ls)|cap{apostrophe}n|c{apostrophe}est)",
            _unescape,
        ),
        (rf"{slashed}(?:\\?/{slashed}){{1,2}}", None),
        (r"[A-Z]*\$", None),
        # Full stops that stay, and the one after an initial that goes because a sentence follows.
        (rf"(?P<token>[A-Za-z])\.\s(?:{opener}|{tag})\s", None),
        (rf"(?P<token>{_BEFORE_NUMBER}\.)\s?\d", None),
        (rf"(?:{_OPENING}|{acronym}|[A-Za-z])\.", None),
        (rf"(?P<token>{apostrophe}[0-9][0-9])\s", None),
        *((rf"(?P<token>{stem}\.)[,;:、]", _unescape) for stem in (word, dotted_compound, compound, company)),
        (r"(?:\([0-9]{2,3}\) ?|\+{0,2}(?:[0-9]{2,4}[- ])?[0-9]{2,4}[- ])[0-9]{3,4}[- ]?[0-9]{3,5}", _name_brackets),
        (r"(?:\+{0,2}[0-9]{2,4}\.)?[0-9]{2,4}\.[0-9]{3,4}\.[0-9]{3,5}", None),
        (dotted_compound, _unescape),
        (compound, None),
        (company, _unescape),
        (rf"(?P<token>(?:{_CLOSING})\.)[\s\S]{{2}}", None),
        (rf"(?P<token>{inner}+(?:\.{inner}+)*\.{_FILE_TYPES})[\s.?!,]", None),
        # Faces, punctuation and symbols.
        (r"(?P<token>[<>]?[:;=][-o*']?[][()DPdpO\\{@|])[^A-Za-z0-9]", _name_brackets),
        (rf"{eye}_{eye}|\({eye}[_.]?{eye}\)|\([\^x=~<>']-[\^x=~<>'`]\)", _name_brackets),
        (r"-{5,}|@+|#+|_+|\*+|(?:\\\*){1,3}|[?!]+|<<|>>", None),
        (r"""-+|\.{3,5}|(?:\. ){2,4}\.|[….,;:"]|&(?i:quot|apos|nbsp);""", _drop),
        (r"(?P<token>')[A-Za-z]\S", _drop),  # an opening quote, even in "'slide'"
        ("''?|[`\x91-\x94‘-‟‹›«»]{1,2}", _straighten),
        (f"{clitic}|{negation}", _straighten),
        (f"[{_SYMBOLS}]", None),
    ]
    return [(re.compile(pattern), rewrite) for pattern, rewrite in table]


def _drop(token: str) -> str:
    return ""


def _respell(token: str) -> str:
    return _SPELLINGS[token.lower()]


def _unescape(token: str) -> str:
    return re.sub("(?i)&amp;", "&", token).replace("\xad", "")


def _straighten(token: str) -> str:
    return token.replace("&apos;", "'").translate(_QUOTES)


def _name_brackets(token: str) -> str:
    return token.replace("(", "-lrb-").replace(")", "-rrb-")
