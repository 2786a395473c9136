"""Loads a text or vision model and builds the engine that runs it."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

from mlx_lm.tokenizer_utils import TokenizerWrapper

from mlxk.core.errors import Failure
from mlxk.core.extras import has_extra, require_extra
from mlxk.core.models import traits
from mlxk.core.models.folder import ModelFolder
from mlxk.core.progress import notices
from mlxk.engine import device
from mlxk.engine.memory_plan import MemoryPlan
from mlxk.engine.options import EngineOptions
from mlxk.engine.text import kv_cache, padding
from mlxk.engine.text.checkpoint import load_model, load_sharded, load_tokenizer
from mlxk.engine.text.distributed import least
from mlxk.engine.text.engine import GenerationEngine, Limits, TextEngine
from mlxk.engine.text.model_runner import PREFILL_CHUNK, LanguageModel, ModelRunner, runner_for
from mlxk.engine.text.multimodal import MultimodalEngine
from mlxk.engine.text.prompt import PromptBuilder
from mlxk.engine.text.request import GenerationRequest
from mlxk.engine.text.sequence import Sequence, SequenceFactory
from mlxk.engine.text.speculative import Drafter
from mlxk.engine.text.vocabulary import Vocabulary

_BATCH_SIZE = 32
_TEXT_OPTIONS = "--kv-bits, --max-kv-size and --draft-model"


def load_generation_engine(
    folder: ModelFolder, plan: MemoryPlan, options: EngineOptions
) -> GenerationEngine:
    """Load a text or vision model. Errors of the libraries are left for the caller to report."""
    if lost := traits.lost_chat_template(folder):
        notices.warning(f"{folder.name}: tokenizer_config.json {lost}")
    width = options.batch_size or (1 if options.draft_model else _BATCH_SIZE)
    prefix_bytes = plan.prefix_bytes if options.prefix_cache else 0
    limits = Limits(width, plan.kv_tokens, prefix_bytes, conversations=options.conversations)
    load_text = partial(_load_text_engine, folder, limits, options)
    if traits.kind(folder) != "vision":
        return load_text()
    if options.sharded:
        raise Failure("unsupported_model", "only text models can be sharded", name=folder.name)
    if options.kv_bits or options.max_kv_size or options.draft_model:
        try:
            return load_text()
        except ValueError as error:
            message = f"mlx-lm cannot run {folder.name}, so drop {_TEXT_OPTIONS}: {error!s:.200}"
            raise Failure("unsupported_model", message, name=folder.name) from error
    load_vision = partial(_load_vision_engine, folder, limits, options)
    # An adapter is made for one library, so it could not follow a change to the other.
    if options.adapter or (options.expects_media and has_extra("vision")):
        return load_vision()
    with suppress(Exception):  # it may still answer text, and then the first image gets the error
        if options.conversations and _batches_in_mlx_vlm(folder):
            return load_vision()
    with suppress(Exception):  # mlx-lm has the language parts of only some vision models
        return MultimodalEngine(load_text, load_vision)
    return load_vision()


def _batches_in_mlx_vlm(folder: ModelFolder) -> bool:
    from mlxk.engine.text.vision_runner import BATCHED

    return traits.architecture(folder) in BATCHED


def _load_text_engine(folder: ModelFolder, limits: Limits, options: EngineOptions) -> TextEngine:
    if options.sharded:
        model, tokenizer = load_sharded(folder, options)
        # Every rank has to make the same decisions, whatever its memory and its speed.
        limits = Limits(limits.width, least(limits.kv_tokens or 0) or None, 0, math.inf)
    else:
        model, tokenizer = load_model(folder, options)
    if traits.kind(folder) == "vision":
        _require_text_template(folder, tokenizer)
    return text_engine(folder, model, tokenizer, limits, options)


def text_engine(
    folder: ModelFolder,
    model: LanguageModel,
    tokenizer: TokenizerWrapper,
    limits: Limits,
    options: EngineOptions,
) -> TextEngine:
    """The engine for a model that mlx-lm has loaded."""
    runner, vocabulary = runner_for(model, options), Vocabulary(tokenizer, folder)
    kv_tokens = _tokens_in_memory(limits.kv_tokens, runner, options)
    render = partial(tokenizer.apply_chat_template, add_generation_prompt=True, tokenize=False)
    template = render if tokenizer.has_chat_template else None
    prompts = PromptBuilder(vocabulary, template, traits.context_length(folder), kv_tokens)
    factory = SequenceFactory(vocabulary)

    def make_sequence(key: int, request: GenerationRequest) -> Sequence:
        if request.images or request.audio:
            raise _takes_no_media(folder, request)
        settings = request.settings
        prompt = prompts.text(request.messages, settings)
        return factory.make(key, prompts.answer(prompt, prompts.encode(prompt, settings), settings))

    is_usual = not (options.kv_bits or options.max_kv_size)
    proven, draft = is_usual and traits.architecture(folder) in padding.PROVEN, options.draft_model
    single_pass = proven and device.has_kernels() and not draft
    limits = replace(limits, proven=proven, single_pass=single_pass)
    drafter = _load_drafter(draft, runner, tokenizer, options) if draft else None
    return TextEngine(runner, make_sequence, limits, drafter)


def _takes_no_media(folder: ModelFolder, request: GenerationRequest) -> Failure:
    message = f"{folder.name} is a text model and cannot see images; use a vision model"
    if traits.kind(folder) == "vision":
        message = f"{_TEXT_OPTIONS} are for text alone; drop them"
    elif request.audio:
        message = f"{folder.name} is a text model and cannot hear; use mlxk-transcribe first"
    return Failure("unsupported_model", message, name=folder.name)


def _tokens_in_memory(
    planned: int | None, runner: ModelRunner, options: EngineOptions
) -> int | None:
    """How long one sequence may be, where the options make every layer's cache smaller."""
    if planned is None or any(map(kv_cache.is_plain, kv_cache.leaves(runner.make_cache()))):
        return planned
    if options.max_kv_size and options.max_kv_size + PREFILL_CHUNK <= planned:
        return None
    # A group's scale and bias add at most one bit to each value.
    return planned * 16 // (options.kv_bits + 1) if options.kv_bits else planned


def _require_text_template(folder: ModelFolder, tokenizer: TokenizerWrapper) -> None:
    """Some vision models' templates take only lists of parts, and would drop a plain string."""
    if template := folder.settings("chat_template.json").get("chat_template"):
        tokenizer.chat_template, tokenizer.has_chat_template = template, True
    probe = "Is this text shown?"
    messages = [{"role": "user", "content": probe}]
    if probe not in tokenizer.apply_chat_template(messages, tokenize=False):
        raise ValueError("its chat template does not take plain text")


def _load_vision_engine(
    folder: ModelFolder, limits: Limits, options: EngineOptions
) -> GenerationEngine:
    require_extra("vision")
    from mlxk.engine.text.vision_engine import load_vision_engine

    return load_vision_engine(folder, load_tokenizer(folder, options), limits, options)


def _load_drafter(
    draft: ModelFolder, runner: ModelRunner, tokenizer: TokenizerWrapper, options: EngineOptions
) -> Drafter:
    if options.sharded or options.max_kv_size:
        raise Failure("invalid_input", "a draft model cannot be sharded or have --max-kv-size")
    model, own = load_model(draft, options._replace(adapter=None))
    ours, theirs = tokenizer.get_vocab(), own.get_vocab()
    size = min(len(ours), len(theirs))
    if len(ours.items() & theirs.items()) < 0.99 * size:  # a family's special tokens may differ
        message = f"the draft model {draft.name} has other tokens; use one of the model's family"
        raise Failure("unsupported_model", message, name=draft.name)
    drafting = ModelRunner(model)
    if not kv_cache.can_trim(runner.make_cache() + drafting.make_cache()):
        message = "a model with recurrent layers cannot take back a guess; drop --draft-model"
        raise Failure("unsupported_model", message, name=draft.name)
    return Drafter(drafting, options.num_draft_tokens, size)
