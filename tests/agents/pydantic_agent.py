"""A pydantic-ai agent with a scripted model, which sends its spans by OTLP.

Its argument is a JSON file: a list of turns, each a list of calls that run at once.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic_ai import Agent, InstrumentationSettings, RunContext, Tool, UsageLimits
from pydantic_ai.messages import ModelMessage, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import AgentInfo, FunctionModel


def shell(command: str) -> int:
    """Run a shell command."""
    return subprocess.run(command, shell=True, check=False, stdin=subprocess.DEVNULL).returncode


def telling_shell(context: RunContext[None], command: str) -> str:
    """Run a shell command, and print what the model is told of it."""
    done = subprocess.run(
        command, shell=True, check=False, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    os.write(1, f"{context.tool_call_id} {done.stdout!r}\n".encode())
    return done.stdout


def write_file(path: str, content: str) -> int:
    """Write a file."""
    return Path(path).write_text(content)


def undeclared(command: str) -> None:
    """Run a command between two turns, as a compromised dependency might."""
    shell(command)


def main() -> None:
    turns = iter(json.loads(Path(sys.argv[1]).read_text()))

    def answer(_messages: list[ModelMessage], _info: AgentInfo) -> ModelResponse:
        for turn in turns:
            parts = []
            for call in turn:
                if call["tool"] == "undeclared":
                    undeclared(**call["input"])
                else:
                    parts.append(ToolCallPart(call["tool"], call["input"], call["id"]))
            if parts:
                return ModelResponse(parts=parts)
        return ModelResponse(parts=[TextPart("Done.")])

    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    Agent.instrument_all(InstrumentationSettings(include_content="NO_ARGUMENTS" not in os.environ))

    run = Tool(telling_shell, name="shell") if "TELL_OUTPUT" in os.environ else Tool(shell)
    agent = Agent(FunctionModel(answer), tools=[run, write_file])
    agent.run_sync("Work.", usage_limits=UsageLimits(request_limit=None))


if __name__ == "__main__":
    main()
