"""Tells from a chat template's text whether a model calls tools or reasons before it answers.

The engine decides the same from the loaded tokenizer. The capabilities are only a label for
listings, which import no engine, so they never decide what a model may do.
"""

import json
import re

from mlxk.core.models.file_roles import TEMPLATE
from mlxk.core.models.folder import ModelFolder

_TOOL_CALL_MARKERS = (
    *("<|tool_call>", "<minimax:tool_call>", "<longcat_tool_call>", "<start_function_call>"),
    *("<arg_key>", "<|tool_list_start|>", "<|tool_call_start|>", "<|tool_calls_section_begin|>"),
    *("[TOOL_CALLS]", "<atem:function_calls>", "<param name=", "<|channel|>", "\uff5cDSML\uff5c"),
)
_DEEPSEEK_CALLS = "<\uff5ctool\u2581calls\u2581begin\uff5c>"
_OFFERS = r"\b(?:in|if|set) tools\b"
_REASONING_MARKERS = ("think>", "<|think:start|>", "[THINK]", "<|channel>", "<|channel|>")
_FILES = (TEMPLATE, "chat_template.json", "tokenizer_config.json")
_DECODER = json.JSONDecoder()
_KEY = re.compile(rb'"chat_template"\s*:\s*')


def read_template(model: ModelFolder) -> str:
    """Return the chat template, or the text of a list of named ones, or nothing."""
    name = next((name for name in _FILES if model.files.get(name)), "")
    content = model.read(name)
    if name.endswith(".jinja"):
        return content.decode(errors="replace")
    if not (key := _KEY.search(content)):
        return ""
    try:  # only this value is parsed, since added tokens can make the file a megabyte long
        return str(_DECODER.raw_decode(content[key.end() :].decode())[0] or "")
    except (ValueError, RecursionError):
        return ""


def has_hermes_calls(template: str) -> bool:
    """Apriel's template asks for these tags too, but shows calls between others."""
    signs = ("<tool_call>", '"name"', "tool_calls")
    return all(sign in template for sign in signs) and "<tool_calls>" not in template


def template_capabilities(template: str) -> list[str]:
    """Return those of `tools` and `reasoning` that a chat template shows."""
    has = template.__contains__
    # Many templates of these families show earlier calls, but never offer the model tools.
    llama = has("<|start_header_id|>") and has('"parameters": ')
    offered = (llama or has_hermes_calls(template) or has(_DEEPSEEK_CALLS)) and re.search(
        _OFFERS, template
    )
    tagged = has("<tool_call>") and (has("tool_call.name") or has("<function="))
    tools = bool(offered) or tagged or any(map(has, _TOOL_CALL_MARKERS))
    return ["tools"] * tools + ["reasoning"] * any(map(has, _REASONING_MARKERS))
