"""The ids that every vocabulary reserves."""

PAD, START, END, UNKNOWN = range(4)
SPECIAL_WORDS = ("<pad>", "<start>", "<end>", "<unknown>")
FIRST_WORD = len(SPECIAL_WORDS)
