"""Takes the secrets out of URLs as they come in, so that no log, message or stored file can hold one.

`https://me:password@host/a.txt?token=1` becomes `https://hidden@host/a.txt`. Only a request gets the rest.
"""

import itertools
import json
import os
import re
from typing import NamedTuple

# The secrets are kept in the environment, so that the processes which a command starts have them too.
_VARIABLE = "BERTSMITH_URL_SECRETS"
# A user's name may hold an @, and a password also slashes. Digits between a colon and a slash are a port.
_USER = r"[^/?]*|[^/?@:\[]*:(?!\d*[/?])[^@]*"
_URL = re.compile(rf"(?P<scheme>[a-zA-Z][\w+.-]*)://((?P<user>{_USER})@)?(?P<place>.*)", re.DOTALL)
_PLACEHOLDER = re.compile(r"hidden(-\d+)?")
# Outside the web, a ? is a glob's wildcard unless a parameter follows it.
_PARAMETER = re.compile(r"\?(?=[\w-]+=)")


class _Secret(NamedTuple):
    user: str
    query: str
    signed_place: str  # A query vouches for one file only. This is empty if there is no query.


def hide(path: str) -> str:
    """Returns a URL with a placeholder for its user, password and query. Any other path stays as it is."""
    parts = _URL.fullmatch(path)
    if not parts or has_placeholder(path):
        return path
    query_start = re.compile(r"\?") if parts["scheme"].lower().startswith("http") else _PARAMETER
    place, *rest = query_start.split(parts["place"], 1)
    query = "".join(rest)
    if not parts["user"] and not query:
        return path

    secret = _Secret(parts["user"] or "", query, place if query else "")
    host = place.partition("/")[0]
    known = _known()
    # Two URLs may differ only in their queries, so each secret of a host gets a placeholder of its own.
    placeholders = itertools.chain(["hidden"], (f"hidden-{number}" for number in itertools.count(2)))
    placeholder = next(each for each in placeholders if known.get(f"{each}@{host}", secret) == secret)
    os.environ[_VARIABLE] = json.dumps(known | {f"{placeholder}@{host}": secret})
    return f"{parts['scheme']}://{placeholder}@{place}"


def has_placeholder(url: str) -> bool:
    parts = _URL.fullmatch(url)
    return parts is not None and _PLACEHOLDER.fullmatch(parts["user"] or "") is not None


def reveal(url: str) -> str:
    """Returns the URL to request. That of a file beside a hidden URL gets its user, but never its query."""
    parts = _URL.fullmatch(url)
    if not parts or not has_placeholder(url):
        return url
    place = parts["place"]
    secret = _known().get(f"{parts['user']}@{place.partition('/')[0]}")
    if secret is None:
        raise ValueError("its password or query was not stored. Give the whole URL again")
    if secret.signed_place not in ("", place):
        raise FileNotFoundError(url)
    user = f"{secret.user}@" if secret.user else ""
    query = f"?{secret.query}" if secret.query else ""
    return f"{parts['scheme']}://{user}{place}{query}"


def scrub(message: str) -> str:
    """Returns a client's own message without the users and the queries of the URLs in it."""
    without_users = re.sub(r"://[^/\s]*@", "://", message)
    return re.sub(r"\?[^\s'\"]+", "", without_users)


def for_workers() -> dict[str, str]:
    """Returns the environment that lets a process on another machine request the URLs that were hidden."""
    return {_VARIABLE: os.environ[_VARIABLE]} if _VARIABLE in os.environ else {}


def _known() -> dict[str, _Secret]:
    stored = json.loads(os.environ.get(_VARIABLE, "{}"))
    return {name: _Secret(*values) for name, values in stored.items()}
