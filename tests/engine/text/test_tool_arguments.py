"""A call's arguments arrive as the model wrote them, or the call is an error."""

import importlib

import pytest

from mlxk.core.errors import Failure
from mlxk.engine.text.call_parsers import lossless
from mlxk.engine.text.messages import checked_messages, with_results_in_order
from mlxk.engine.text.schema import idle_keywords
from mlxk.engine.text.tool_formats import HARMONY, ToolFormat

STRING = {"type": "string"}
NOTATIONS = {
    "qwen3_coder": "\n<function=f>\n<parameter=a>\n{}\n</parameter>\n</function>\n",
    "glm47": "f\n<arg_key>a</arg_key>\n<arg_value>{}</arg_value>\n",
    "longcat": "f<longcat_arg_key>a</longcat_arg_key><longcat_arg_value>{}</longcat_arg_value>",
    "minimax_m2": '\n<invoke name="f">\n<parameter name="a">{}</parameter>\n</invoke>\n',
    "muse_spark": '<atem:invoke name="f"><atem:parameter name="a">{}</atem:parameter>'
    "</atem:invoke>",
    "minicpm5": '"f"><param name="a">{}</param>',
}
VALUES = [
    ({"type": "integer"}, "9007199254740993", 9007199254740993),
    ({"type": "integer"}, "9007199254740993.0", 9007199254740993),
    ({"type": "number"}, "1.5", 1.5),
    ({"type": "boolean"}, "True", True),
    ({"type": "boolean"}, "FALSE", False),
    ({"type": "boolean"}, "yes", "yes"),
    ({"type": "array"}, '[1, "b"]', [1, "b"]),
    *(({"type": "number"}, text, text) for text in ("1,000", "1,250.50", "12 # or 13", "010")),
    *(({"type": "array"}, text, text) for text in ('["a"\n"b"]', "['a' 'b']", "[1,000]")),
    ({"type": "array"}, r'["C:\data\new"]', r'["C:\data\new"]'),
    ({"type": "array"}, r"""['a#\n', "it's", None]""", ["a#\n", "it's", None]),
    (STRING, "null", "null"),
    (STRING, '"quoted"', '"quoted"'),
    (STRING, "  indented\n", "  indented\n"),
    (STRING, "a </parameter> b </arg_value> c", "a </parameter> b </arg_value> c"),
    ({"type": ["string", "null"]}, "12345", "12345"),
    ({"type": ["string", "null"]}, "null", None),
    *(({"type": [kind, "null"]}, "None", None) for kind in ("string", "integer", "array")),
    ({"type": ["string", "null"]}, "none", "none"),
    ({"enum": ["None", "Low", None]}, "None", "None"),
    (STRING, "None", "None"),
    ({"anyOf": [STRING, {}]}, "5", 5),
    ({"anyOf": [STRING, {"type": "null"}]}, "1.10", "1.10"),
    *(({"type": name}, "1.10", "1.10") for name in ("STRING", "str")),
    ({"pattern": "^1"}, "1.10", "1.10"),
    ({"type": "INTEGER"}, "2.0", 2),
    ({"type": "float"}, "1.10", 1.1),
    ({"$ref": "#/$defs/S"}, "true", "true"),
    ({"enum": ["1", "2"]}, "2", "2"),
    ({}, '{"b": 1}', {"b": 1}),
    ({"type": "array", "items": STRING}, "[3.10, 'b']", ["3.10", "b"]),
]


def calls(family, text, parameters):
    stock = importlib.import_module(f"mlx_lm.tool_parsers.{family}").parse_tool_call
    tools = [{"function": {"name": "f", "parameters": parameters}}]
    return [call["function"] for call in ToolFormat("", "", lossless(stock)).parse(text, tools)]


def arguments(family, text, schema=STRING):
    parameters = {"properties": {"a": schema}, "$defs": {"S": STRING}}
    return [call["arguments"] for call in calls(family, text, parameters)]


@pytest.mark.parametrize("family", NOTATIONS)
def test_the_schema_tells_the_type_of_a_value_between_tags(family):
    for schema, written, expected in VALUES:
        found = arguments(family, NOTATIONS[family].format(written), schema)
        assert repr(found) == repr([{"a": expected}])


def test_no_call_and_no_nested_value_is_lost():
    assert len(arguments("qwen3_coder", NOTATIONS["qwen3_coder"].format("x") * 2)) == 2
    assert arguments("gemma4", "call:f{a:False,b:[1,None]}") == [{"a": False, "b": [1, None]}]
    assert arguments("pythonic", "[f(a='x\r\ny')]") == [{"a": "x\r\ny"}]
    nested = "call:f{a:[1,2],o:{k:<escape>v}<escape>,j:2}}"
    assert arguments("function_gemma", nested) == [{"a": [1, 2], "o": {"k": "v}", "j": 2}}]
    assert arguments("function_gemma", 'call:f{a:Paris,b:"c:d",e:null}') == [
        {"a": "Paris", "b": "c:d", "e": None}
    ]


@pytest.mark.parametrize(
    ("family", "text"),
    [
        ("pythonic", """[get-x.y(from="a, \\"b\\")\nc", my-key=['x', true]), g()]"""),
        ("pythonic", """[get-x.y(from='a, "b")\nc', my-key=["x", True])], [g()]"""),
        ("gemma4", 'call:get-x.y{from:<|"|>a, "b")\nc<|"|>,my-key:[<|"|>x<|"|>,true]}call:g{}'),
        (
            "mistral",
            'get-x.y[CALL_ID]abc[ARGS]{"from": "a, \\"b\\")\\nc", "my-key": ["x", true]}g[ARGS]{}',
        ),
    ],
)
def test_names_need_not_be_identifiers(family, text):
    first = {"name": "get-x.y", "arguments": {"from": 'a, "b")\nc', "my-key": ["x", True]}}
    assert calls(family, text, {}) == [first, {"name": "g", "arguments": {}}]


@pytest.mark.parametrize(
    "head",
    [
        {},
        {"$schema": "http://json-schema.org/schema#"},
        {"$schema": "https://example.org/own"},
        {"$id": "https://example.org/tool"},
    ],
    ids=str,
)
def test_every_form_of_reference_is_followed(head):
    integer = {"type": "integer"}
    named = {"a/b": integer, "Id<U>": {"anyOf": [integer]}}
    named |= {"A": {"$anchor": "A"} | integer, "I": {"$id": "urn:x:i"} | integer}
    for reference in (
        "#/$defs/a~1b",
        "#/$defs/Id%3CU%3E/anyOf/0",
        "#/$defs/Id<U>",
        "#A",
        "urn:x:i",
    ):
        parameters = head | {"properties": {"a": {"$ref": reference}}, "$defs": named}
        (call,) = calls("qwen3_coder", NOTATIONS["qwen3_coder"].format(5), parameters)
        assert call["arguments"] == {"a": 5}, reference


def test_a_tools_whole_schema_may_be_a_reference():
    parameters = {"$ref": "#/$defs/A", "$defs": {"A": {"properties": {"a": {"type": "integer"}}}}}
    parameters["$id"] = "no address"
    (call,) = calls("qwen3_coder", NOTATIONS["qwen3_coder"].format(5), parameters)
    assert call["arguments"] == {"a": 5}


@pytest.mark.parametrize(
    ("family", "text"),
    [
        ("gemma4", "call:f{a:{b:[3.10,-1],c:2.50}}"),
        ("pythonic", "[f(a={'b': (3.10, -1), 'c': 2.50})]"),
        ("json_tools", '{"name": "f", "arguments": {"a": {"b": [3.10, -1], "c": 2.50}}}'),
        ("glm47", 'f\n{"a": {"b": [3.10, -1], "c": 2.50}}'),
        ("mistral", 'f[ARGS]{"a": {"b": [3.10, -1], "c": 2.50}}'),
    ],
)
def test_a_number_in_place_of_a_string_keeps_its_digits(family, text):
    schema = {"properties": {"b": {"items": {"$ref": "#/$defs/S"}}, "c": {"type": "number"}}}
    assert arguments(family, text, schema) == [{"a": {"b": ["3.10", "-1"], "c": 2.5}}]


AGED = {"properties": {"age": STRING}, "required": ["name"]}


@pytest.mark.parametrize(
    ("schema", "written", "expected"),
    [
        ({"anyOf": [AGED, {"type": "object"}]}, '{"age": 5}', {"age": 5}),
        ({"anyOf": [AGED, {"required": ["b"]}]}, '{"name": 1, "age": 5}', {"name": 1, "age": "5"}),
        ({"anyOf": [{"items": STRING}, {"type": "array"}]}, "[5]", [5]),
        ({"additionalProperties": STRING}, '{"v": 1.10}', {"v": "1.10"}),
        ({"patternProperties": {"^v": STRING}}, '{"v": 1.10, "w": 2}', {"v": "1.10", "w": 2}),
        ({"prefixItems": [STRING]}, "[1.10, 2]", ["1.10", 2]),
        ({"items": [{}], "additionalItems": STRING}, "[1, 2.0]", [1, "2.0"]),
        ({"if": {"type": "number"}, "then": STRING}, "1.10", "1.10"),
    ],
)
def test_a_number_becomes_a_string_only_where_it_does_not_fit(schema, written, expected):
    text = f'{{"name": "f", "arguments": {{"a": {written}, "zip": 10115}}}}'
    (call,) = calls("json_tools", text, {"properties": {"a": schema, "zip": STRING}})
    assert call["arguments"] == {"a": expected, "zip": "10115"}


def test_a_python_string_may_span_lines():
    assert arguments("pythonic", r"[f(a='\d\u00e9é\x41\'')]") == [{"a": r"\dééA'"}]
    found = arguments(
        "pythonic", """[f(a=r'x\\d\ny', b='x\\\ny', c=r\"\"\"\r\n\"\"\", d='\\\\\n')]"""
    )
    assert found == [{"a": "x\\d\ny", "b": "xy", "c": "\r\n", "d": "\\\n"}]


def xtml(tag, attributes, content):
    return f"<|open|>{tag} {attributes}<|sep|>{content}<|close|>{tag}<|sep|>"


def test_a_tag_that_names_its_type_or_holds_cdata():
    values = [('key="a" type="string"', " 1"), ('key="b" type="number"', "2"), ('key="c"', "3")]
    text = xtml("call", 'tool="f" index="1"', "".join(xtml("argument", *v) for v in values))
    text += xtml("call", 'tool="f"', xtml("json", 'type="object"', '{"a": "x"}'))
    assert arguments("kimi_k3", text) == [{"a": " 1", "b": 2, "c": "3"}, {"a": "x"}]
    assert arguments("minicpm5", NOTATIONS["minicpm5"].format("<![CDATA[ <b>\n]]>")) == [
        {"a": " <b>\n"}
    ]


@pytest.mark.parametrize("family", ["glm47", "json_tools", "mistral"])
def test_every_call_in_a_list_is_read(family):
    call = '{"name": "f", "arguments": {"raw": "x"}}'
    assert arguments(family, f"[{call}, {call}]") == [{"raw": "x"}] * 2


KIMI = "<|tool_call_begin|>functions.f:0<|tool_call_argument_begin|>{}"


@pytest.mark.parametrize(
    ("family", "text"),
    [
        ("qwen3_coder", "<function=f><parameter=a>x</function>"),
        ("qwen3_coder", "<function=f><parameter=a>x<parameter=b>y</parameter></function>"),
        ("glm47", "f<arg_key>a</arg_key><arg_value>x</arg_value><arg_key>b</arg_key><arg_value>y"),
        ("kimi_k2", KIMI * 2),
        ("kimi_k2", KIMI.replace(".f:", ".:")),
        ("pythonic", '[f("Paris")]'),
        ("pythonic", '[f(**{"a": "x"})]'),
        ("pythonic", '[f(a="x"y")]'),
        ("mistral", 'f[ARGS]{"a": 1}, "b": 2}'),
        ("json_tools", '{"name": "f", "description": "d", "parameters": {"type": "object"}}'),
        ("mistral", 'f[ARGS]{"a": 1}, "b": 2'),
        ("glm47", 'f(a="b")'),
        ("gemma4", "call:f{a:1}call:g"),
        ("gemma4", "call:f{a:1} and {b:2}"),
        ("glm47", "f some words"),
        ("glm47", "f a=1 and words"),
        ("json_tools", '{"name": "f", "arguments": {"a": 1}, "name": "g", "arguments": {}}'),
        ("pythonic", "[f(a=1, a=2)]"),
        ("json_tools", '{"name": "f", "arguments": {"b": 1}, "a": "x"}'),
        ("json_tools", '{"name": "f", "arguments": null, "args": {"a": "x"}}'),
        ("qwen3_coder", "<function=f><parameter=a>x</parameter><parm=b>y</parameter></function>"),
        ("qwen3_coder", "<function=f><parameter=a>1 < 2</parameter>\n</parameter></function>"),
        ("qwen3_coder", "<function=f><parameter=a></parameter>,<parameter></parameter></function>"),
        ("glm47", "f<arg_key>a</arg_key><arg_value>x</arg_value></arg_value>"),
        ("glm47", "f<arg_key>a</arg_key><arg_value></arg_value>b</arg_key><arg_value></arg_value>"),
        ("pythonic", "[f(a=['x' 'y'])]"),
        ("gemma4", "call:f{a:1,a:2}"),
        ("qwen3_coder", f"<function=f>{'<parameter=a>%d</parameter>' * 2 % (1, 2)}</function>"),
        ("minicpm5", '"f"><param name="a">x</param><param name="b">y'),
        ("muse_spark", '<atem:invoke name="f"><atem:parameter name="a">x</atem:invoke>'),
        ("kimi_k3", xtml("call", 'tool="f"', "") + xtml("call", 'tool="f"', xtml("json", "", "{"))),
        ("kimi_k2", f"{KIMI}<|tool_call_end|>functions.g<|tool_call_argument_begin|>{{}}"),
        ("json_tools", '{"name": "f", "arguments": {}, "parameters": {"a": 1}}'),
    ],
)
def test_a_call_with_a_part_that_cannot_be_read_is_an_error(family, text):
    with pytest.raises(Failure, match="malformed"):
        arguments(family, text)


def test_nan_is_named_as_the_fault():
    with pytest.raises(Failure, match="NaN is not JSON"):
        arguments("json_tools", '{"name": "f", "arguments": {"a": NaN}}')


def test_results_are_put_in_the_order_of_their_calls():
    asked = {"role": "assistant", "content": "", "tool_calls": [{"id": "p"}, {"id": "r"}]}
    paris, rome, other = ({"role": "tool", "content": "", "tool_call_id": id} for id in "prx")
    assert with_results_in_order([asked, rome, paris] * 2) == [asked, paris, rome] * 2
    assert with_results_in_order([asked, other, rome]) == [asked, other, rome]
    for results in ([rome], [rome, other], [paris, paris]):
        with pytest.raises(Failure, match="would be read as"):
            with_results_in_order([asked, *results])


def test_earlier_calls_under_another_name_are_refused():
    with pytest.raises(Failure, match="use tool_calls"):
        checked_messages([{"role": "assistant", "content": "", "toolCalls": [{"id": "p"}]}])


def test_quotes_are_no_part_of_a_name():
    bare = "<function=f><parameter=a>1</parameter></function>"
    quoted = bare.replace("=f", '="f"').replace("=a", '="a"')
    assert calls("qwen3_coder", quoted, {}) == calls("qwen3_coder", bare, {})


def test_a_type_that_json_schema_lacks_is_told():
    schema = {"type": "object", "properties": {"a": {"type": ["date", "null", "boolean"]}}}
    assert list(idle_keywords(schema)) == ["date"]


def test_a_string_that_a_marker_may_have_cut_is_told():
    with pytest.raises(Failure, match="a string is not closed, or it holds"):
        arguments("json_tools", '{"name": "f", "arguments": {"a": "x ', STRING)


@pytest.mark.parametrize("others", [True, {}, {"type": "boolean"}])
def test_a_key_that_the_schema_takes_is_never_dropped_beside_the_arguments(others):
    tools = [
        {
            "type": "function",
            "function": {"name": "f", "parameters": {"additionalProperties": others}},
        }
    ]
    with pytest.raises(Failure, match="dry_run stands outside"):
        HARMONY.parse('{"name": "f", "arguments": {"s": true}, "dry_run": true}', tools)
