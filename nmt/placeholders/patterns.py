"""Regular expressions for protected spans. Every quantifier is bounded or possessive, so a search takes linear time.

The keys of the pattern dictionaries are examples of the matched text.
"""

import re

import regex

from nmt.text.languages import SPACED_WORD_CHARACTER, UNSPACED_SCRIPT_CHARACTERS

_URL_CHARACTER = (
    rf"(?:{SPACED_WORD_CHARACTER}|[-.~:/?#@!$&*+,;=%']|\([^\s()<>]{{0,200}}\)"
    rf"|\{{\w{{1,50}}\}}|(?<=[/=])[{UNSPACED_SCRIPT_CHARACTERS}]+)"
)
_URL_END = r"(?<![.,:;!?'*])"
_FILE_EXTENSIONS = "py|js|ts|sh|rs|cpp|java|txt|md|json|ya?ml|toml|ini|cfg|conf|xml|html?|css|[ct]sv|log"
_FILE_EXTENSIONS += "|pdf|docx?|xlsx?|png|jpe?g|svg|zip|gz|exe"
_ALPHANUMERIC = rf"[^\W_{UNSPACED_SCRIPT_CHARACTERS}]"
_LINK_DESTINATION = r"\([^()]{0,2000}+\)"
_LITERALS = {
    "<https://a.example> <a@b.example>": r"<(?:[a-z]{3,9}://|[\w.+-]{1,100}@)[^\s<>]{1,2000}+>",
    "https://a.example/b": rf"(?i:(?:https?|s?ftp|file)://|www\.){_URL_CHARACTER}+{_URL_END}",
    "a@b.example": rf"(?<!{SPACED_WORD_CHARACTER}'?|[.+-])(?:{SPACED_WORD_CHARACTER}|[.+-]|(?<=\w)'(?=\w))++@"
    rf"{SPACED_WORD_CHARACTER}++(?:[.-]{SPACED_WORD_CHARACTER}++)+",
    "example.org/a": rf"(?<!{SPACED_WORD_CHARACTER}|[.-])(?:[a-z0-9-]++\.){{1,9}}(?:com|org|net|edu|gov|io)"
    rf"(?!{SPACED_WORD_CHARACTER})(?:/{_URL_CHARACTER}*{_URL_END})?",
    "{name} {{ name }} ${name} { $name }": r"\{\{[^{}]{1,100}\}\}|[$%]?\{(?:[^{}\s]{0,100}| \$?[\w.-]{1,100} )\}",
    "$name %name%": r"\$[A-Za-z_][A-Za-z0-9_]*+|(?<![0-9])%[A-Za-z_][A-Za-z0-9_]{2,50}%",
    "%s %(n)d %1$s %.2f %% %1": r"(?<![0-9])%(?:(?:\(\w{1,50}\)|[0-9]\$)?[-+#]?[0-9]{0,3}(?:\.[0-9])?[lzh]{0,2}"
    r"[sdifuxXrcg@%](?![a-z])|[1-9](?![0-9]))",
    "`code` ```python": r"^ *```.*|`[^`]{1,200}`",
    "<code>…</code>": r"(?i:<(?P<name>code|kbd|pre|script|style)\b(?:[^<]++|<(?!/?(?P=name)\b))*+</(?P=name)>)",
    "[^1] [![badge](a.svg)](b)": rf"\[\^[^\]\s]{{1,50}}\]"
    rf"|\[!\[[^\[\]]{{0,300}}\]{_LINK_DESTINATION}\]{_LINK_DESTINATION}",
    r"/etc/a ./a ~/a C:\a": rf"(?<![^\s(])(?:(?:~|\.\.?|/[A-Za-z.][\w.-]*+)/|[A-Z]:\\)"
    rf"(?:{SPACED_WORD_CHARACTER}|[./\\-])*{_URL_END}",
    "setup.py a/b.txt": rf"(?<!{SPACED_WORD_CHARACTER}|[./-])(?:(?:{SPACED_WORD_CHARACTER}|-)++[./]){{1,9}}"
    rf"(?<=\.)(?:{_FILE_EXTENSIONS})(?!{SPACED_WORD_CHARACTER})",
    "max_length getUser(), but not Lehrer_innen": rf"(?<!{SPACED_WORD_CHARACTER})[A-Za-z]{_ALPHANUMERIC}*+"
    rf"(?!_in(?:nen)?\b)(?:(?:_{_ALPHANUMERIC}++)++(?:\(\))?|\(\))",
    "--force @anna": rf"(?<!\S)(?:--[a-z](?:{SPACED_WORD_CHARACTER}|-)++(?<!-)|@[A-Za-z]{SPACED_WORD_CHARACTER}++)",
    "<x1/>, an XLIFF code that is delimited by spaces": r"(?<!\S)<x[0-9]+/>(?![\w<])",
}

_ATTRIBUTE_VALUE = r"""\s*=\s*(?:"[^"]{0,2000}+"|'[^']{0,2000}+'|[^\s<>"']++)"""
_TAG_NAME = r"[A-Za-z0-9][\w:.-]*+"
_TAGS = {
    '<a href="x"> </a> <br/>': rf"</?{_TAG_NAME}(?:\s+[\w:.@#-]++{_ATTRIBUTE_VALUE})*+\s*/?>",
    "<input disabled>, but not a<b and c>d": rf"(?<!\w)<{_TAG_NAME}(?:\s+[\w:.@#-]++(?:{_ATTRIBUTE_VALUE})?)++\s*/?>",
    "<!-- a --> <!DOCTYPE a> <?xml a?>": r"<!--(?:(?!<!--|-->).)*+-->|<[!?][A-Za-z][^<>]*+>",
    r"\n, as an escape sequence; and Markdown's \*": r"\\[nrt*_`|#<>\[\]]",
}
_MARKDOWN_OPENING_DELIMITERS = {
    "**a ~~a *a _a": r"(?<![\w*~])(?:\*{1,3}|__?|~~)(?=[^\s*_~])",
    "[a](b)": r"!?\[(?=[^\[\]]{0,300}\]\()",
}
_MARKDOWN_CLOSING_DELIMITERS = {
    "a** a~~ a* a_": r"(?<=[^\s*_~])(?:\*{1,3}|__?|~~)(?![\w*~])",
    "](b)": r"\]\((?:[^()]|\([^()]*+\))*+\)",
}

_PICTOGRAPH = r"[\p{Emoji_Presentation}\p{Extended_Pictographic}♪♫]"
_EMOJI_MODIFIER = r"[\u200d\ufe0f\u20e3\U000e0020-\U000e007f]"
_EMOJI = rf"(?:(?![©®™‼⁉↔]){_PICTOGRAPH}|\p{{Emoji}}(?=[\ufe0f\u20e3]))(?:{_PICTOGRAPH}|{_EMOJI_MODIFIER})*+"
# The Moses tokenizer emits &apos; and &quot; next to spaces. These are not matched: models copy them.
_ENTITY = (
    r"(?<! )&apos;(?! )|(?<! )&quot;|&quot;(?! |$)|&(?!apos|quot)(?:[A-Za-z][A-Za-z0-9]{1,8}|#x?[0-9a-fA-F]{1,6});"
)

_DIGIT = "[0-9０-９]"
_UNIT = (
    rf"(?: ?(?:[%°][CF]?|\p{{Sc}}(?!{_DIGIT})|[kMGTmµμn]?(?:Wh?|V|Ah|Hz|Pa)|mA|[kKMGT]i?[Bb])"
    rf"|[kcmµμ]?[mgl]|ms|px|pt|[hkKMx])(?!{SPACED_WORD_CHARACTER})"
)
_NUMBERS = {
    "A4 COVID-19": rf"(?<!{SPACED_WORD_CHARACTER})[A-Za-z]++-?[0-9][A-Za-z0-9]*+(?:\.[0-9]++)*+",
    "(555) 123-4567": r"\([0-9]{2,5}\) ?[0-9]{3}[0-9-]*+",
    "-3.5 .5 $1,000 5–10 12:30 50% 5 mW 12kg": rf"(?:(?<!\S)(?:[-−+#]?\.|[-−+#]))?\p{{Sc}}?{_DIGIT}++"
    rf"(?:[.,:/–-]{_DIGIT}++)*+(?:{_UNIT})?",
}

_PATTERNS_BY_GROUP = {
    "literal": _LITERALS.values(),
    "tag": _TAGS.values(),
    "opening": _MARKDOWN_OPENING_DELIMITERS.values(),
    "closing": _MARKDOWN_CLOSING_DELIMITERS.values(),
    "entity": [_ENTITY],
    "emoji": [_EMOJI],
    "number": _NUMBERS.values(),
}
PROTECTED_SPAN_PATTERN = regex.compile(
    "|".join(f"(?P<{group_name}>{'|'.join(patterns)})" for group_name, patterns in _PATTERNS_BY_GROUP.items())
)
# The lookahead lists the possible first characters, so the alternatives are not tried at other offsets.
NUMBER_SPAN_PATTERN = regex.compile(rf"(?=[-−+#.(A-Za-z0-9０-９\p{{Sc}}])(?:{'|'.join(_NUMBERS.values())})")
"""Equivalent to `PROTECTED_SPAN_PATTERN`, and faster, on text that does not match `MARKUP_PREFILTER_PATTERN`."""
MARKUP_PREFILTER_PATTERN = regex.compile(
    rf"[<{{%@$`&*_~\]\\\u20e3\ufe0f]|{_PICTOGRAPH}|[.:][\w/]|\.(?<=[wW]{{3}}\.)|/[\w.-]{{1,100}}/|--[a-z]|\(\)"
)
"""Matches in every text that contains a protected span other than a number."""
DIGIT_PATTERN = re.compile(_DIGIT)

_LOCALIZED_NUMBERS = {
    "3rd 21st 3人": rf"{_DIGIT}(?=\p{{L}})|[0-9]{{1,3}}(?=st|nd|rd|th)",
    "第3": rf"(?<=\p{{L}}){_DIGIT}(?!{_DIGIT})",
    "3月 (March), 100万 (a million)": r"[\d.,]{1,12}+(?=[月월十百千万萬億亿兆만억])",
    "慶長15年 (1610)": rf"(?<=\p{{Han}}){_DIGIT}{{2}}(?=年)",
}
LOCALIZED_NUMBER_PATTERN = regex.compile("|".join(_LOCALIZED_NUMBERS.values()))
"""Matches numbers whose correct translation has a different written form."""
POSITIONAL_PLACEHOLDER_PATTERN = regex.compile(r"%[-+#0-9.lzh]*[a-zX@]|\{\}")
"""Matches format specifiers that are bound to arguments by position."""
