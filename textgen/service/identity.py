"""Who is asking. A browser keeps a token that the server made, and shows it on every call."""

import contextlib
import hmac
import os
import secrets
from pathlib import Path

from textgen.messages import TextgenError
from textgen.storage import write_atomically

HOST = "host"  # an owner's name; a visitor's is random


class Identities:
    def __init__(self, home: Path) -> None:
        path, self._secret = home / "secret", secrets.token_bytes(32)
        with contextlib.suppress(OSError, TextgenError):  # on a read-only disk, tokens last until a restart
            if not path.exists():
                write_atomically(path, self._secret, private=True)
            self._secret = path.read_bytes()
        self.host_key = os.environ.get("TEXTGEN_HOST_KEY") or self._sign("host key")
        self.passing_key = secrets.token_hex(16)  # ends with this server, so a saved notebook may hold it

    def admit(self, token: object, key: str = "") -> str:
        """The token that a browser should keep: the host's for the right key, its own, or a new one."""
        host_token = f"{HOST}.{self._sign(HOST + self.host_key)}"  # so a new key revokes it
        if _same(key, self.host_key) or _same(key, self.passing_key):
            return host_token
        with contextlib.suppress(TextgenError):
            self.owner(token)
            return str(token)
        name = secrets.token_hex(16)
        return f"{name}.{self._sign('visitor' + name)}"

    def owner(self, token: object) -> str:
        name, _, signature = str(token).partition(".")
        if not _same(signature, self._sign(HOST + self.host_key if name == HOST else "visitor" + name)):
            raise TextgenError("The server does not know this browser. Reload the page.")
        return name

    def _sign(self, text: str) -> str:
        return hmac.new(self._secret, text.encode(errors="replace"), "sha256").hexdigest()[:32]


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
