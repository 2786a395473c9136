"""The settings of the tiny models: one small config for all families, and each one's own."""


def _all(value, names):
    return dict.fromkeys(names.split(), value)


WINDOW = 8
SMALL = {
    **_all(320, "vocab_size num_vocab vocab_size_per_layer_input"),
    **_all(64, "hidden_size n_embd d_model model_dim hidden_dim intermediate_size ffn_hidden_size"),
    **_all(64, "moe_intermediate_size shared_expert_intermediate_size intermediate_size_mlp"),
    **_all(64, "moe_shared_expert_intermediate_size shared_intermediate_size ff_intermediate_size"),
    **_all(64, "expert_ffn_hidden_size share_expert_dim block_dim block_ff_dim lru_width"),
    **_all(2, "num_hidden_layers n_layer n_layers num_layers num_transformer_layers"),
    **_all(4, "num_attention_heads n_head n_heads num_heads"),
    **_all(
        2,
        "num_key_value_heads n_shared_head n_kv_heads num_kv_heads n_kv_head num_attention_groups",
    ),
    **_all(16, "head_dim kv_channels v_head_dim qk_nope_head_dim qk_rope_head_dim global_head_dim"),
    **_all(32, "kv_lora_rank q_lora_rank hidden_size_per_layer_input"),
    **_all(2048, "max_position_embeddings n_positions n_ctx original_max_position_embeddings"),
    **_all(1e-5, "rms_norm_eps layer_norm_epsilon layer_norm_eps norm_eps layernorm_epsilon"),
    **_all(4, "num_experts num_local_experts n_routed_experts moe_num_experts"),
    **_all(2, "num_experts_per_tok num_experts_per_token moe_topk moe_top_k moe_k top_k_experts"),
    **_all(1, "n_shared_experts num_shared_experts n_group topk_group first_k_dense_replace"),
    **_all(1, "num_dense_layers decoder_sparse_step moe_layer_freq n_groups mamba_n_groups"),
    **_all(WINDOW, "sliding_window sliding_window_size attention_window_size attention_chunk_size"),
    **_all(2, "sliding_window_pattern full_attention_interval layer_group_size"),
    **_all(32, "linear_key_head_dim linear_value_head_dim"),
    **_all(2, "linear_num_key_heads linear_num_value_heads"),
    **_all(4, "conv_kernel linear_conv_kernel_dim mamba_d_conv time_step_rank conv1d_width"),
    **_all(32, "state_size ssm_state_size mamba_d_state"),
    **_all(False, "attention_bias mlp_bias use_bias tie_word_embeddings mamba_proj_bias"),
    **_all(True, "norm_topk_prob use_conv_bias mamba_conv_bias use_qk_norm"),
    **_all(1.0, "routed_scaling_factor"),
    **_all(1.0, "logits_scaling residual_multiplier scale_depth block_ffn_dim_multiplier"),
    **_all(8.0, "embedding_multiplier scale_emb"),
    **_all(0.5, "partial_rotary_factor rotary_pct attention_multiplier"),
    **_all(1e4, "rope_theta rotary_emb_base rope_local_base_freq swa_rope_theta"),
    **_all(64, "n_inner dim_model_base block_multiple_of"),
    **_all(2048, "block_size model_max_length"),
    **_all(False, "post_norm conv_bias block_auto_adjust_ff_dim"),
    **_all(True, "qk_norm use_expert_bias mla_scale_q_lora mla_scale_kv_lora"),
    **_all(2, "group_norm_size mamba_expand zero_expert_num index_n_heads"),
    **_all(3, "conv_L_cache"),
    **_all(4, "mamba_num_heads mamba_n_heads"),
    **_all(32, "mamba_head_dim mamba_d_head index_head_dim"),
    **_all(8, "rotary_dim index_topk"),
    **_all(32, "a_low_rank_dim v_low_rank_dim gate_low_rank_dim decay_low_rank_dim"),
    **_all(30.0, "logits_soft_cap"),
    **_all(True, "linear_allow_neg_eigval use_qkv_bias"),
    "mlp_only_layers": [],
}

_WINDOWED = {"layer_types": ["sliding_attention", "full_attention"]}
_DEEP = {"num_hidden_layers": 4}
_UNSCALED = {"rope_scaling": None}
_ROUTED = {"topk_method": "noaux_tc", "scoring_func": "sigmoid"}
_ROPE = {"rope_type": "default", "rope_theta": 1e4}
_ROPES = _all(_ROPE, "sliding_attention full_attention")
_SCALED = _ROPE | {"llama_4_scaling_beta": 0.1, "original_max_position_embeddings": 16}
_YARN = {"type": "yarn", "factor": 2, "original_max_position_embeddings": 1024}
_KDA = {"kda_layers": [1], "full_attn_layers": [2], "num_heads": 2, "head_dim": 32}
_KDA |= {"short_conv_kernel_size": 4}
_LFM = {"layer_types": ["conv", "full_attention"], "full_attn_idxs": [1]}
_ATTENTION = {"attention": {"n_heads_in_group": 2}, "ffn": {"ffn_mult": 1.0}}

OWN = {
    **_all(_WINDOWED, "afmoe laguna olmo3"),
    **_all(_WINDOWED | {"rope_parameters": _ROPES}, "mellum spark2_5"),
    **_all(_UNSCALED, "glm4_moe solar_open"),
    **_all(_LFM, "lfm2 lfm2_moe"),
    **_all({"linear_attn_config": _KDA}, "kimi_linear kimi_k3"),
    "afm7": {"num_kv_reuse_layers": 1},
    "baichuan_m1": {"sliding_window_layers": [0], "conv_window": 2},
    "dbrx": {
        "ffn_config": {"ffn_hidden_size": 64, "moe_num_experts": 4, "moe_top_k": 2},
        "attn_config": {"kv_n_heads": 2, "clip_qkv": 8, "rope_theta": 1e4},
    },
    "deepseek_v2": {"rope_scaling": _YARN},
    "exaone4": _UNSCALED | {"sliding_window_pattern": "LG"},
    "exaone_moe": _WINDOWED | {"is_moe_layer": [False, True]},
    "gear": _DEEP
    | {"layer_types": ["sliding_attention", "conv_mixer", "full_attention", "conv_mixer"]},
    "gemma3n_text": _DEEP
    | {"layer_types": _WINDOWED["layer_types"] * 2}
    | {"num_kv_shared_layers": 2, "final_logit_softcapping": 30.0, "laurel_rank": 32}
    | {"activation_sparsity_pattern": [0.0] * 4, "altup_num_inputs": 2, "altup_active_idx": 0}
    | {"altup_coef_clip": 120.0, "altup_correct_scale": True},
    "gemma4_text": _DEEP | {"num_kv_shared_layers": 2, "partial_rotary_factor": 1.0},
    "glm_moe_dsa": _ROUTED | {"rope_parameters": _ROPE},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "hunyuan": {"num_shared_expert": 1, "use_mixed_mlp_moe": True}
    | {"use_cla": False, "cla_share_factor": 2, "rope_scaling": {"alpha": 1.0, **_YARN}},
    "jamba": _all(1, "attn_layer_offset expert_layer_offset")
    | _all(2, "attn_layer_period expert_layer_period"),
    "llama4": _DEEP | _UNSCALED | {"interleave_moe_layer_step": 2, "num_experts_per_tok": 1},
    "llama4_text": {"no_rope_layers": [1, 0]},
    "longcat_flash": {"attention_method": "MLA", "zero_expert_type": "identity"},
    "mamba2": {"time_step_limit": (0.0, 100.0), "head_dim": 16},
    "mimo_v2_flash": _ROUTED
    | {"hybrid_layer_pattern": [0, 1], "moe_layer_freq": [0, 1]}
    | {"add_swa_attention_sink_bias": True, "add_full_attention_sink_bias": False}
    | {"swa_num_attention_heads": 4, "swa_num_key_value_heads": 2}
    | _all(16, "swa_head_dim swa_v_head_dim"),
    "ministral3": _WINDOWED | {"rope_parameters": _SCALED},
    "mistral4": {"rope_parameters": _SCALED},
    "nemotron": {"hidden_act": "relu2"},
    "nemotron-nas": {"block_configs": [_ATTENTION] * 2},
    "nemotron_h": _DEEP | {"hybrid_override_pattern": list("M*-E")},
    "falcon_h1": {"mamba_d_ssm": 128},
    "minicpm3": {"rope_scaling": {}},
    "minimax_m3": {"moe_layer_freq": [0, 1], "dense_intermediate_size": 64},
    "muse_spark_text": _WINDOWED
    | {"post_norm_eps": 1e-5, "rope_parameters": _ROPE, "layer_rope_theta": [1e4] * 2}
    | {"final_logit_softcapping": 30.0, "output_multiplier": 1.0, "moe_hidden_size": 64}
    | {"num_shared_experts": 0},
    "openelm": {"ffn_dim_divisor": 32, "ffn_multipliers": [1.0] * 2}
    | {"num_query_heads": [4] * 2, "num_kv_heads": [2] * 2},
    # Its mask is a token wider than its cache, so past the window mlx-lm disagrees with itself.
    "plamo3": {"sliding_window": 64},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"], "num_key_value_heads": 1},
}

WRAPPED = {
    "gemma3": "gemma3_text",
    "gemma4": "gemma4_text",
    "kimi_k25": "deepseek_v3",
    "kimi_k3": "kimi_k3",
    "kimi_vl": "deepseek_v3",
    "lfm2-vl": "lfm2",
    "mistral3": "llama",
    "pixtral": "llama",
    "qwen2_vl": "qwen2",
    "qwen3_vl": "qwen3",
    "qwen3_vl_moe": "qwen3_moe",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
    "gemma3n": "gemma3n_text",
    "llama4": "llama4",
    "minimax_m3_vl": "minimax_m3",
    "muse_spark": "muse_spark_text",
}
"""The families whose config holds another's under `text_config`."""

SKIPPED = {
    "bitnet": "its layers are a Metal kernel",
    "muse_spark": "its attention calls a Metal kernel",
    "olmo": "it needs the package ai2-olmo, which needs PyTorch",
    "phi3small": "mlx-lm adds its causal mask to the scores, and disagrees with itself",
    "prism_hadamard_qwen35": "it is qwen3_5, built only from a packed checkpoint",
}
