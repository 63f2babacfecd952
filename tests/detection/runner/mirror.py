"""The package mirror. It answers GET and HEAD, and fetches only from the known registries."""

import json
import socket
import urllib.error
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import unquote, urljoin, urlsplit

import debian_libraries
import registries
from layout import MIRROR_URL

BYTES = "application/octet-stream"
JSON = "application/json"


class Mirror(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, cache: registries.Cache, connection: socket.socket) -> None:
        self.cache = cache
        no_server: Any = None
        super().__init__(connection, ("", 0), no_server)

    def do_GET(self) -> None:
        self.wfile.write(self.send_head())

    def do_HEAD(self) -> None:
        self.send_head()

    def log_message(self, format: str, *args: object) -> None:
        pass

    def send_head(self) -> bytes:
        status, kind, body = 200, "text/plain", b""
        try:
            kind, body = self.find(urlsplit(self.path).path)
        except urllib.error.HTTPError as error:
            status = error.code
        except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
            status = 404
        except OSError as error:
            status, body = 502, str(error).encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def find(self, whole: str) -> tuple[str, bytes]:
        registry, _, path = whole.removeprefix("/").partition("/")
        if path.startswith("/") or ".." in unquote(path).split("/"):
            raise FileNotFoundError(whole)
        get = self.cache.get
        match registry, path.split("/"):
            case "npm", _ if path.endswith(".tgz"):
                return BYTES, get(registries.npm() + path)
            case "npm", _:
                short = "application/vnd.npm.install-v1+json"
                accept = short if short in self.headers.get("Accept", "") else JSON
                index = get(registries.npm() + path, accept, is_index=True)
                return JSON, _pointed_here(index, registries.npm(), "npm")
            case "pypi", ["simple", name, *_] if name:
                index = get(f"{registries.pypi()}{name}/", "text/html", is_index=True)
                index = _pointed_here(index, registries.PYPI_FILES, "pypi-files")
                return "text/html", _pointed_here(index, urljoin(registries.pypi(), ".."), "pypi")
            case "pypi", [first, *_] if first not in ("", "simple"):
                return BYTES, get(urljoin(registries.pypi(), "..") + path)
            case "pypi-files", _:
                return BYTES, get(registries.PYPI_FILES + path)
            case "crates", ["config.json"]:
                return JSON, json.dumps({"dl": f"{MIRROR_URL}/crate-files"}).encode()
            case "crates", _:
                return BYTES, get(registries.crates() + path, is_index=True)
            case "crate-files", [name, version, "download"]:
                return BYTES, self.cache.crate(name, version)
            case "debian", [first, *rest]:
                is_index = first == "dists" and "by-hash" not in rest
                return BYTES, get(registries.debian() + path, is_index=is_index)
            case "go", _:
                return BYTES, debian_libraries.go(unquote(path))
            case "maven", _:
                return BYTES, debian_libraries.maven(path)
        raise FileNotFoundError(whole)


def _pointed_here(index: bytes, upstream: str, route: str) -> bytes:
    return index.replace(upstream.encode(), f"{MIRROR_URL}/{route}/".encode())
