"""Warns of the settings in a job of mlxk-gen that have no effect, or one that was not meant."""

from argparse import Namespace
from collections.abc import Mapping

from mlxk.cli.input.jobs import Job
from mlxk.cli.input.texts import warn_of_idle_settings
from mlxk.cli.job_warnings import JobWarnings
from mlxk.engine.text.sampling_params import Tool
from mlxk.operations.compose import SETTINGS, is_namesake
from mlxk.operations.template import template_fields

# These are the names that OpenAI, Anthropic, Ollama, vLLM and mlx-lm have for our settings.
_SYNONYMS = {
    "images": ("image", "image_url"),
    "system": ("system_prompt", "instructions"),
    "max_tokens": (
        *("max_completion_tokens", "max_new_tokens", "max_output_tokens", "num_predict"),
        "max_token",
    ),
    "temperature": ("temp",),
    "stop": ("stop_sequences",),
    "schema": ("response_format", "json_schema", "guided_json"),
    "choices": ("guided_choice", "choice"),
    "tools": ("functions",),
    "logprobs": ("top_logprobs",),
    "repetition_penalty": ("repeat_penalty",),
    "no_think": ("think", "enable_thinking", "chat_template_kwargs", "no_reasoning"),
    "raw": ("no_chat_template",),
}
_MEANT = {
    spelling.replace("_", ""): name
    for name in SETTINGS
    for spelling in (name, *_SYNONYMS.get(name, ()))
}
_UNSUPPORTED = {
    *("model", "adapter", "adapters", "adapter_path", "kv_bits", "max_kv_size", "template"),
    *("n", "best_of", "logit_bias", "options", "min_tokens", "grammar", "regex", "guided_regex"),
    *("parallel_tool_calls", "function_call", "prediction", "verbosity", "modalities"),
    *("guided_grammar", "structured_outputs", "stop_token_ids", "ignore_eos", "bad_words"),
    *("typical_p", "length_penalty", "num_beams", "num_ctx", "xtc_probability"),
    *("repetition_context_size", "thinking_budget", "draft_model", "num_draft_tokens"),
    *("extra_body", "generation_config", "sampling_params", "output_config"),
}
"""These are flags for a whole run, or settings of other programs, that have no job field."""
_COLUMNS = {*SETTINGS, "messages", "system_prompt"}
_GROUPS = {"thinking": "no_think", "reasoning": "reasoning_effort", "format": "schema"}
"""Data often has these names too, so they count only with an object, or with Ollama's "json"."""


class SettingWarnings(JobWarnings):
    def __init__(self, args: Namespace) -> None:
        super().__init__(args)
        self._last_schema: object = None
        self._last_tools: object = None

    def check_settings(self, job: Job, fields: Mapping[str, object]) -> None:
        """`fields` are those of the job that may be settings."""
        for name in sorted(fields.keys() - SETTINGS):
            meant = _MEANT.get(name.lower().replace("_", "").replace("-", ""))
            if name in _GROUPS and (isinstance(fields[name], dict) or fields[name] == "json"):
                meant = _GROUPS[name]
            if meant:
                self._warn(job, name, f'"{name}" is no setting; that is "{meant}"')
        for name in () if self._args.template else sorted(_UNSUPPORTED & fields.keys()):
            if fields[name] not in (None, 1, getattr(self._args, name, None)):
                self._warn(job, name, f'"{name}" is taken as data, and does not shape the answer')
        match fields.get("choices"):
            case [str(only)] if not only.isalnum():
                self._warn(job, "one choice", 'there is only one choice; write them as ["a", "b"]')
            case [*_] if (self._args.choices or self._args.choice) and not self._args.template:
                remedy = "if they are data, say --no-job-options"
                self._warn(job, "own choices", f'its own "choices" replace the flag\'s; {remedy}')
        if fields.get("schema") == {} and self._args.schema:
            self._warn(job, "own schema", 'its empty "schema" replaces the flag\'s; leave it out')
        taken = {name for name in SETTINGS & fields.keys() if fields[name] is not None}
        for name in sorted(taken):
            if is_namesake(name, fields[name]):
                taken.remove(name)
                remedy = "mlxk-gen(1) has the form of the setting"
                self._warn(job, f"{name} as data", f'"{name}" is taken as data; {remedy}')
        if (self._args.template or job.is_ranked) and (new := sorted(taken - self._given)):
            remedy = "if they are data, say --no-job-options"
            self._warn(
                job, new[0], f"these fields are taken as settings: {', '.join(new)}; {remedy}"
            )
            self._given.update(new)

    def check_row(self, job: Job) -> None:
        """Without a template, no column but the text's has any effect."""
        if names := [name for name, cell in job.fields.items() if cell and name in _COLUMNS]:
            remedy = "for settings use flags or JSON jobs, and for data say --no-job-options"
            self._warn(job, "columns", f"these columns are only data: {', '.join(names)}; {remedy}")

    def check_result(self, job: Job) -> None:
        """Look for settings that were added to another tool's result, as with jq."""
        names = {*SETTINGS, "prompt", "messages"} & job.fields.keys()
        for name in {"images", "logprobs"} & names:  # mlxk-gen writes these itself.
            value = job.fields[name]
            if isinstance(value, list) and all(isinstance(item, dict) for item in value):
                names.remove(name)
        warn_of_idle_settings(names - template_fields(self._args.template or ""))
        if job.fields.get("tool_calls") and not self._args.template:
            remedy = 'to go on from a call, put it and its result in "messages"'
            self._warn(job, "calls", f'the model does not get the job\'s "tool_calls"; {remedy}')

    def check_schema(self, job: Job, schema: dict[str, object] | None) -> None:
        if schema and schema is not self._last_schema:
            from mlxk.engine.text.contradictions import contradictions  # Most runs have no schema.
            from mlxk.engine.text.schema import idle_keywords

            self._last_schema = schema
            for message in contradictions(schema):
                self._warn(job, message, message)
            for word in idle_keywords(schema):
                cause = "it is unknown, misplaced, unsupported, only a note, or for another type"
                self._warn(
                    job, f"keyword {word}", f'"{word}" in the schema is not enforced; {cause}'
                )

    def check_tools(self, job: Job, tools: list[Tool] | None) -> None:
        if tools is self._last_tools:
            return
        from mlxk.engine.text.schema import misplaced_field, stray_keywords  # Most runs have none.

        self._last_tools = tools
        for tool in tools or ():
            self.check_schema(job, tool["function"].get("parameters"))
            for word in stray_keywords(tool["function"]):
                stray = f'"{word}" of the tool {tool["function"]["name"]} is not enforced'
                self._warn(job, stray, f'{stray}; put it inside "parameters"')
            if cause := misplaced_field(tool):
                self._warn(job, cause, f'{cause}; "parameters" and "strict" go inside "function"')
