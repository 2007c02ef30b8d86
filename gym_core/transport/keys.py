"""Which servers may be sent a key that is found in an environment variable."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from fnmatch import fnmatchcase

from yarl import URL

from gym_core.errors import GymError

THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


@dataclass(frozen=True)
class _Issuer:
    url_variable: str
    """The variable in which the user may name a server that takes the key."""
    hosts: tuple[str, ...] = ()
    """Patterns for the vendor's own hosts."""
    is_self_hosted: bool = False
    """True if the key is that of a server which users run themselves, so that it may go to this machine."""


_AZURE = ("*.openai.azure.com", "*.cognitiveservices.azure.com", "*.services.ai.azure.com")
_ISSUERS = {
    "ANTHROPIC_API_KEY": _Issuer("ANTHROPIC_BASE_URL", ("api.anthropic.com",)),
    "AZURE_OPENAI_API_KEY": _Issuer("AZURE_OPENAI_ENDPOINT", _AZURE),
    "LLAMA_API_KEY": _Issuer("LLAMA_BASE_URL", is_self_hosted=True),
    "OLLAMA_API_KEY": _Issuer("OLLAMA_BASE_URL", ("ollama.com",)),
    "OPENAI_API_KEY": _Issuer("OPENAI_BASE_URL", ("api.openai.com", "*.api.openai.com")),
    "OPENROUTER_API_KEY": _Issuer("OPENROUTER_BASE_URL", ("openrouter.ai", "*.openrouter.ai")),
    "VLLM_API_KEY": _Issuer("VLLM_BASE_URL", is_self_hosted=True),
    **dict.fromkeys(
        ("MLFLOW_TRACKING_TOKEN", "MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"),
        _Issuer("MLFLOW_TRACKING_URI"),
    ),
}


@dataclass(frozen=True, repr=False)
class FoundKey:
    key: str | None
    note: str = ""
    """For a message about a refusal: the variable that the key is from, or the variables that were not sent."""


def find_key(url: str, variables: Iterable[str]) -> FoundKey:
    """Return the key in the first of these environment variables that is set and may be sent to `url`.

    A vendor's variable, such as OPENAI_API_KEY, may be sent to that vendor's hosts over HTTPS, and to the base URL in
    that vendor's own variable. A variable that belongs to no known vendor may be sent anywhere.
    """
    withheld = []
    for name in variables:
        if not (key := os.environ.get(name, "").strip()):
            continue
        if (issuer := _ISSUERS.get(name)) and not _may_receive(url, issuer):
            withheld.append(f" {name} is set, but was deliberately not sent: it goes only to {_recipients(issuer)}.")
        elif key.isascii() and key.isprintable():
            return FoundKey(key, f" The key is from {name}.")
        else:
            raise GymError(f"The variable {name} holds a line break or a character outside ASCII, which no key has.")
    return FoundKey(None, "".join(withheld))


def _recipients(issuer: _Issuer) -> str:
    own = "this machine and " if issuer.is_self_hosted else f"https://{issuer.hosts[0]} and " if issuer.hosts else ""
    return f"{own}the URL in {issuer.url_variable}"


def _may_receive(text: str, issuer: _Issuer) -> bool:
    if not (url := _parsed(text)):
        return False
    host = url.raw_host or ""
    if (url.scheme, url.port) == ("https", 443) and any(fnmatchcase(host, pattern) for pattern in issuer.hosts):
        return True
    if issuer.is_self_hosted and host in THIS_MACHINE:
        return True
    bases = filter(None, map(_parsed, os.environ.get(issuer.url_variable, "").split()))
    return any(_is_below(url, base) for base in bases)


def _parsed(text: str) -> URL | None:
    """Return None for anything but an HTTP URL whose host and path every client and server would read alike."""
    try:
        url = URL(text.strip())
        is_plain = url.scheme in ("http", "https") and url.host and url.port
    except ValueError:
        return None
    return url if is_plain and "\\" not in text and ".." not in url.path.split("/") else None


def _is_below(url: URL, base: URL) -> bool:
    """The path counts too, since a gateway may give each of its customers a path."""
    root = re.sub(r"(/v1)?(/messages)?/*$", "", base.path, count=1)
    is_same_server = (url.scheme, url.raw_host, url.port) == (base.scheme, base.raw_host, base.port)
    return is_same_server and f"{url.path}/".startswith(f"{root}/")
