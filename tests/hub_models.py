"""Tiny transformers models with random weights, saved as the hub would give them."""

import json

import torch

MEAN, STD = (0.5, 0.4, 0.3), (0.2, 0.3, 0.4)


def save_model(folder, kind="Dinov2"):
    import transformers

    small = {
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "image_size": 16,
        "patch_size": 4,
    }
    if kind == "ResNet":
        small = {"embedding_size": 4, "hidden_sizes": [8, 16], "depths": [1, 1]}
    torch.manual_seed(0)
    model = getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**small)).eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"image_mean": MEAN, "image_std": STD}))
    return model
