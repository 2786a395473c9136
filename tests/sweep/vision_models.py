"""Builds tiny random models of mlx-vlm's main families, and inputs for them."""

import copy
import importlib

import mlx.core as mx
from mlx_vlm.utils import update_module_configs

from sweep.text_configs import SMALL
from sweep.text_models import randomized

IMAGE, START = 300, 301
_TEXT = {key: value for key, value in SMALL.items() if "lora" not in key and "qk_" not in key}
_TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "depth": 2}
_TOWER |= {"num_attention_heads": 2, "num_heads": 2, "num_key_value_heads": 2, "head_dim": 16}
_TOWER |= {"image_size": 16, "patch_size": 4, "out_hidden_size": 64}
_MROPE = {"rope_scaling": {"type": "mrope", "mrope_section": [2, 3, 3]}}
_PARTIAL = {"type": "default", "mrope_section": [2, 1, 1], "partial_rotary_factor": 0.5}
_HYBRID = {"rope_parameters": _PARTIAL | {"rope_theta": 1e4}}
_DEEPSTACK = {"deepstack_visual_indexes": [0], "num_position_embeddings": 16}
_SHARED_KV = {"num_kv_shared_layers": 2, "num_hidden_layers": 4, "tie_word_embeddings": True}
_SHARED_KV |= {"use_bidirectional_attention": "vision"}
_GRID = {"num_position_embeddings": 16}
_PIXTRAL = {"model_type": "pixtral"}
_SIGLIP = {"model_type": "siglip_vision_model"}

# For each family: the settings of its language model, of its vision tower, and of the whole.
FAMILIES = {
    "gemma3": ({"mm_tokens_per_image": 4}, _SIGLIP, {"hidden_size": 64}),
    "gemma4": (
        {"model_type": "gemma4_text", "partial_rotary_factor": 1.0} | _SHARED_KV,
        {"pooling_kernel_size": 2, "default_output_length": 4, "position_embedding_size": 16},
        {},
    ),
    "idefics3": ({}, {}, {}),
    "llava": ({"model_type": "llama"}, {"model_type": "clip_vision_model"}, {}),
    "mistral3": ({"model_type": "mistral", "sliding_window": None}, _PIXTRAL, {}),
    "paligemma": ({"model_type": "gemma"}, _SIGLIP | {"projection_dim": 64}, {"hidden_size": 64}),
    "pixtral": ({"model_type": "mistral"}, _PIXTRAL, {}),
    "qwen2_5_vl": (_MROPE, {"fullatt_block_indexes": [1], "window_size": 8}, {}),
    "qwen2_vl": (_MROPE, {"embed_dim": 32, "hidden_size": 64}, {}),
    "qwen3_5": (_HYBRID, _GRID, {}),
    "qwen3_5_moe": (_HYBRID, _GRID, {}),
    "qwen3_vl": (_MROPE, _DEEPSTACK, {}),
    "qwen3_vl_moe": (_MROPE, _DEEPSTACK, {}),
    "smolvlm": ({}, _SIGLIP, {}),
}


def config_of(name):
    text, tower, whole = FAMILIES[name]
    config = {"model_type": name, "vocab_size": SMALL["vocab_size"], "video_token_id": 302}
    config |= {"image_token_id": IMAGE, "image_token_index": IMAGE, "vision_start_token_id": START}
    config["text_config"] = _TEXT | {"model_type": name} | text
    config["vision_config"] = _TOWER | {"model_type": name} | tower
    # Qwen2-VL's own configs hold the language model's settings at the top.
    return (config["text_config"] if name.startswith("qwen2") else {}) | config | whole


def build(config, bits):
    config = copy.deepcopy(config)
    module = importlib.import_module(f"mlx_vlm.models.{config['model_type']}")
    settings = module.ModelConfig.from_dict(config)
    mx.random.seed(0)
    parts = ["text", "vision", "audio"]
    return randomized(module.Model(update_module_configs(settings, module, config, parts)), bits)


def image_inputs(name, seed):
    """How many tokens an image takes, and its pixels. Qwen's images differ in size."""
    key = mx.random.key(seed)
    if name.startswith("qwen"):
        rows, columns = 4, 4 + 2 * (seed % 3)
        pixels = mx.random.normal((rows * columns, 3 * 2 * 4 * 4), key=key)
        grid = mx.array([[1, rows, columns]])
        return rows * columns // 4, {"pixel_values": pixels, "image_grid_thw": grid}
    pixels = mx.random.normal((1, 3, 16, 16), key=key)
    if name in ("idefics3", "smolvlm"):
        return 4, {"pixel_values": pixels[None]}
    if name in ("mistral3", "pixtral"):
        sizes = mx.array([[16, 16]])
        return 4 if name == "mistral3" else 16, {"pixel_values": pixels, "image_sizes": sizes}
    return 4 if name.startswith("gemma") else 16, {"pixel_values": pixels}
