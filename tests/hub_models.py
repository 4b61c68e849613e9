"""Tiny transformers models with random weights, saved as the hub would give them."""

import json

import torch

MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.3, 0.4)
LAYERS = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
VIT = LAYERS | {"image_size": 16, "patch_size": 4}
TEXT = LAYERS | {"vocab_size": 10, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
CONFIGS = {
    "CLIP": {"vision_config": VIT, "text_config": TEXT},
    "Siglip": {"vision_config": VIT, "text_config": TEXT},
    "Siglip2": {"vision_config": LAYERS | {"patch_size": 4, "num_patches": 16}, "text_config": TEXT},
    "ResNet": STAGES | {"embedding_size": 4},
    "ConvNext": STAGES | {"num_stages": 2},
    "Swin": {
        "image_size": 16,
        "patch_size": 2,
        "embed_dim": 8,
        "depths": [1, 1],
        "num_heads": [1, 2],
        "window_size": 2,
    },
    "Hiera": {
        "image_size": [16, 16],
        "embed_dim": 8,
        "depths": [1, 1],
        "num_heads": [1, 2],
        "num_query_pool": 1,
        "masked_unit_size": [2, 2],
        "masked_unit_attention": [True, False],
    },
    "Segformer": STAGES
    | {"num_encoder_blocks": 2, "sr_ratios": [2, 1], "num_attention_heads": [1, 2], "mlp_ratios": [2, 2]},
    "MobileViT": {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7, "num_attention_heads": 2},
    "EfficientNet": {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
}


def save_model(folder, kind="Dinov2", head="Model", **changes):
    import transformers

    config = getattr(transformers, f"{kind}Config")(**CONFIGS.get(kind, VIT) | changes)
    torch.manual_seed(0)
    model = getattr(transformers, kind + head)(config).eval()
    with torch.no_grad():  # Fresh biases and norms are all alike, and would hide a mix-up.
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": STD}))
    return model
