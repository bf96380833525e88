"""Numbers that are the same for two texts if they differ only in case and spacing."""

import hashlib
import unicodedata


def fingerprint(*texts: str) -> int:
    """Returns 64 bits for a text, or for several that belong together, such as a pair."""
    plain_texts = ["".join(unicodedata.normalize("NFKC", text).casefold().split()) for text in texts]
    # JSON can spell half of a surrogate pair, which UTF-8 would refuse.
    content = "\n".join(plain_texts).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())
