"""Repeats a tool's schema in its description, where a chat template would show only a part of it.

Gemma 4's passes over a parameter that is called `description` or `type`, and like gpt-oss's it
does not follow `$ref`.
"""

import json
from collections.abc import Callable

from mlxk.engine.text.sampling_params import Tool

_PROBE = "7310582946{:06}"


def shown_whole(tools: list[Tool], prompt_with: Callable[[list[Tool]], str]) -> list[Tool]:
    """Mark each parameter and nested object with digits, and look for them in a prompt."""
    owners: list[int] = []
    probed = [_probed(tool, number, owners) for number, tool in enumerate(tools)]
    try:
        prompt = prompt_with(probed) if owners else ""
    except Exception:  # The real messages will show what the template raises.
        return tools
    lossy = {owner for mark, owner in enumerate(owners) if _PROBE.format(mark) not in prompt}
    return [_described(tool) if number in lossy else tool for number, tool in enumerate(tools)]


def _probed(tool: Tool, number: int, owners: list[int]) -> Tool:
    def mark() -> str:
        owners.append(number)
        return _PROBE.format(len(owners) - 1)

    def marked(node: dict[str, object]) -> dict[str, object]:
        named = node.get("properties")
        if isinstance(named, dict) and named and all(isinstance(v, dict) for v in named.values()):
            node["properties"] = named | {mark(): {"type": "string", "description": ""}}
        return node

    if not (given := tool["function"].get("parameters")):
        return tool
    schema = json.loads(json.dumps(given), object_hook=marked)
    for parameter in named.values() if isinstance(named := schema.get("properties"), dict) else ():
        if isinstance(parameter, dict):
            parameter["description"] = mark()
    return {**tool, "function": {**tool["function"], "parameters": schema}}


def _described(tool: Tool) -> Tool:
    function = tool["function"]
    schema = json.dumps(function["parameters"], ensure_ascii=False)
    description = f"{function.get('description') or ''} Its parameters' JSON schema: {schema}"
    return {**tool, "function": {**function, "description": description.lstrip()}}
