"""The apostrophe that keeps a spreadsheet from running a text cell as a formula, and its removal."""

import re

#: Text that already has apostrophes before such a start gets one more, so that removing one is exact.
FORMULA = r"^'*(\s*[=+\-@]|[\t\r])"
NEGATIVE_NUMBER = r"^-(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def guarded(text: str) -> str:
    return f"'{text}" if re.match(FORMULA, text) and not re.fullmatch(NEGATIVE_NUMBER, text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and re.match(FORMULA, text) else text
