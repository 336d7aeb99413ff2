"""The ids that every vocabulary reserves, and the words that carry no content."""

PAD, START, END, UNKNOWN = range(4)
SPECIAL_WORDS = ("<pad>", "<start>", "<end>", "<unknown>")
FIRST_WORD = len(SPECIAL_WORDS)

# English words that a good caption may well say twice. Any other word counts as a content word.
FUNCTION_WORDS = frozenset(
    "a an the of in on with and to is are at its it his her their that next by for some two".split()
)


def is_content(word: str) -> bool:
    """Special tokens, punctuation and clitics such as 's start with a sign."""
    return word[:1].isalnum() and word != "n't" and word.lower() not in FUNCTION_WORDS
