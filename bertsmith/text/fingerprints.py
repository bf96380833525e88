"""Numbers that are the same for two texts if they differ only in case and spacing."""

import hashlib
import unicodedata


def plain_bytes(text: str) -> bytes:
    """Returns a text in lower case and without spaces."""
    plain = "".join(unicodedata.normalize("NFKC", text).casefold().split())
    # JSON can spell half of a surrogate pair, which UTF-8 would refuse.
    return plain.encode(errors="surrogatepass")


def digest(content: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(content, digest_size=8).digest())


def fingerprint(*texts: str) -> int:
    """Returns 64 bits for a text, or for several that belong together, such as a pair."""
    return digest(b"\n".join(map(plain_bytes, texts)))
