"""The views of passages, of a ranking and of near-equal pairs."""

from mlxk.output.envelope import Record
from mlxk.output.wording import one_line

_EXCERPT = 300


def passage(data: Record) -> str:
    return f"==> {_place(data)} <==\n{data['text']}\n\n"


def ranked(data: Record) -> str:
    if "rank" not in data:
        return f"{data['score']:.3f}  " + "  ".join(one_line(str(id)) for id in data["ids"])
    text = one_line(str(data.get("text", "")))
    excerpt = text[:_EXCERPT] + "…" * (len(text) > _EXCERPT)
    return f"{data['rank']}. {data['score']:.3f}  {_place(data)}\n   {excerpt}".rstrip()


def _place(data: Record) -> str:
    """The id, with the line or page that a passage has itself or, once embedded, under `input`."""
    fields = data["input"] | data if isinstance(data.get("input"), dict) else data
    places = [f"{unit} {fields[unit]}" for unit in ("line", "page") if unit in fields]
    return one_line(", ".join([str(data["id"]), *places]))
