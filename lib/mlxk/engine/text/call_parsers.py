"""Takes mlx-lm's parser for a family's tool calls, except where that would lose part of a call."""

import ast
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from mlxk.engine.text.sampling_params import Tool
from mlxk.engine.text.tagged_calls import NOTATIONS

Parser = Callable[[str, list[Tool] | None], object]


def lossless(stock: Parser) -> Parser:
    return partial(_parse, stock.__module__.rpartition(".")[2], stock)


def _parse(family: str, stock: Parser, text: str, tools: list[Tool] | None) -> object:
    if family in NOTATIONS and NOTATIONS[family][0] in text:
        return NOTATIONS[family][1].parse(text, tools)
    if family == "function_gemma":
        return _function_gemma(stock, text, tools)
    if family == "pythonic" and _has_unnamed_argument(text):
        raise ValueError("an argument has no name")
    return stock(text, tools)


def _function_gemma(stock: Parser, text: str, tools: list[Tool] | None) -> object:
    """Its own parser knows no arrays or objects. Gemma 4 writes the same with other quotes."""
    from mlx_lm.tool_parsers import gemma4

    try:
        return gemma4.parse_tool_call(text.replace("<escape>", '<|"|>'))
    except ValueError:
        if "[" in text or text.count("{") > 1:
            raise
        return stock(text, tools)  # It also reads a string that lacks its quotes.


def _has_unnamed_argument(text: str) -> bool:
    with suppress(SyntaxError, ValueError):
        nodes = ast.walk(ast.parse(text.strip(), mode="eval"))
        return any(isinstance(node, ast.Call) and node.args for node in nodes)
    return False
