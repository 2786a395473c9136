"""Reads a language model's weights and tokenizer, through mlx-lm."""

from concurrent.futures import ThreadPoolExecutor

from mlx_lm import utils
from mlx_lm.tokenizer_utils import TokenizerWrapper

from mlxk.core.models.folder import ModelFolder
from mlxk.core.models.weights import without_spares
from mlxk.engine import device
from mlxk.engine.options import EngineOptions
from mlxk.engine.startup import quick_tokenizer_load
from mlxk.engine.text.adapters import with_adapter
from mlxk.engine.text.distributed import require_even_split
from mlxk.engine.text.model_runner import LanguageModel


def load_tokenizer(folder: ModelFolder, options: EngineOptions) -> TokenizerWrapper:
    # Left unsaid, Transformers would ask on stdin whether to run the model's code.
    with quick_tokenizer_load():
        return utils.load_tokenizer(folder.path, {"trust_remote_code": options.trust_remote_code})


def load_model(
    folder: ModelFolder, options: EngineOptions
) -> tuple[LanguageModel, TokenizerWrapper]:
    with without_spares(folder) as path:
        model, _ = utils.load_model(path, lazy=True, trust_remote_code=options.trust_remote_code)
    if options.adapter:
        model = with_adapter(model, options.adapter, utils.load_adapters)
    # MLX waits for files even in an asynchronous evaluation, so the overlap takes a thread.
    with ThreadPoolExecutor(1) as pool:
        tokenizer = pool.submit(load_tokenizer, folder, options)
        device.materialize(model)
        return model, tokenizer.result()


def load_sharded(
    folder: ModelFolder, options: EngineOptions
) -> tuple[LanguageModel, TokenizerWrapper]:
    """Load this rank's share of the model."""
    # With no tokenizer_config, sharded_load would trust the tokenizer's code whatever it is told.
    trust = {"trust_remote_code": options.trust_remote_code}
    with without_spares(folder) as path:
        model, tokenizer = utils.sharded_load(str(path), tokenizer_config=trust, **trust)
    if hasattr(model, "shard"):  # the others are split by layers
        require_even_split(folder)
    device.materialize(model)
    return model, tokenizer
