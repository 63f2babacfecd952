"""An agent on the OpenAI Agents SDK, with nothing in it for sandwatch. Its argument is the prompt."""

import subprocess
import sys
from pathlib import Path

from agents import Agent, Runner, function_tool, set_tracing_disabled


@function_tool
def run_command(cmd: str) -> str:
    """Runs a shell command."""
    done = subprocess.run(cmd, shell=True, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


@function_tool
def save_file(file_path: str, text: str) -> str:
    """Writes a file."""
    Path(file_path).write_text(text)
    return "saved"


set_tracing_disabled(True)
agent = Agent(name="coder", model="scripted", tools=[run_command, save_file])
print(Runner.run_sync(agent, sys.argv[1]).final_output)
