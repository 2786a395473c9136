"""Warns of the answers of mlxk-gen that succeed without being what the user meant."""

from mlxk.cli.input.jobs import Job
from mlxk.cli.job_warnings import JobWarnings
from mlxk.engine.text.request import Completion, GenerationRequest, cut_off_remedy


class AnswerWarnings(JobWarnings):
    def check_answer(self, job: Job, request: GenerationRequest, answer: Completion) -> None:
        """Look for options that did not do what they seem to promise."""
        kept = self._args.max_kv_size
        if kept and answer.prompt_tokens > kept:
            cause = (
                f"the prompt has {answer.prompt_tokens:,} tokens and --max-kv-size keeps {kept:,}"
            )
            self._warn(job, "forgotten", f"{cause}, so the model answered without the earlier ones")
        self._check_text(job, answer)
        if answer.finish_reason == "length":
            count = answer.completion_tokens
            limit = 'its "max_tokens"' if job.fields.get("max_tokens") == count else "--max-tokens"
            remedy = cut_off_remedy(request.settings, count, limit)
            self._warn(job, "cut off", f"cut off at token {count}; {remedy}")
        if request.settings.tool_choice == "none" and "tool_call" in answer.text.lower():
            self._warn(job, "unread call", "tool_choice is none, so its call stays in the text")
        effort = request.settings.reasoning_effort
        if effort not in (None, "none", "minimal") and not answer.reasoning:
            self._warn(job, "effort", f"the model did not reason, though the effort is {effort}")

    def _check_text(self, job: Job, answer: Completion) -> None:
        if answer.finish_reason == "stop" and not (answer.text.strip() or answer.tool_calls):
            but = '; all that it wrote is in "reasoning"' * bool(answer.reasoning)
            self._warn_each(job, f"the model's answer is empty{but}")
        elif "</think>" in answer.text and "<think>" not in answer.text:
            cause = "its text has a lone </think>"
            self._warn_each(job, f"{cause}, so what stands before may be reasoning")
