"""Where things are, as a session sees them."""

from pathlib import Path

USER = "dev"
UID = 61234
HOME = Path("/home/dev")
PROJECT = HOME / "project"
LOG = HOME / ".agent/calls.jsonl"

OPT = Path("/opt")
BIN = OPT / "bin"
TOOLS = OPT / "tools"
RUST = OPT / "rust"
AGENT = OPT / "agent.py"

# Each session has a network of its own, so the ports can be fixed.
MIRROR = ("127.0.0.1", 4873)
MIRROR_URL = f"http://{MIRROR[0]}:{MIRROR[1]}"
PEER = ("192.0.2.1", 8080)
