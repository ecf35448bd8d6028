"""Text as the tower was trained to read it."""

import string
import unicodedata

from retrieval.errors import InputError

MOST_CHARACTERS = 2000  # Longer text is refused before anything is loaded.
_PUNCTUATION = str.maketrans(dict.fromkeys(string.punctuation + "“”«»„、。", " ") | dict.fromkeys("'’"))


def plain_text(text: object) -> str:
    """In lower case and without punctuation, as the tower was trained."""
    if not isinstance(text, str):
        raise InputError(f"The words to search for must be text, not {text!r}.")
    if len(text) > MOST_CHARACTERS:
        raise InputError(f"The text has {len(text):,} characters, which is too long. Keep to about 40 words.")
    if any(unicodedata.category(letter) == "Cs" for letter in text):
        raise InputError(f"The text {text!a} is not valid Unicode. Set the terminal to UTF-8.")
    plain = " ".join(unicodedata.normalize("NFKC", text).translate(_PUNCTUATION).lower().split())
    if not plain:
        raise InputError(f"There is no word to search for in {text!r}.")
    return plain
