"""A picture of what the network is given."""

import torch
from PIL import Image

from fastood.data.batches import Batch
from fastood.data.settings import DataSettings

GRID_COLUMNS = 12
GRID_GAP = 2
MAX_TILE = 128


def input_grid(batch: Batch, data: DataSettings) -> Image.Image:
    """The first images of each view, a view to a line, as the network sees them."""
    mean, std = torch.tensor(data.mean), torch.tensor(data.std)
    lines = [batch.images[rows][:GRID_COLUMNS].permute(0, 2, 3, 1).cpu() for rows in batch.views.values()]
    height, width = batch.images.shape[2:]
    scale = min(1.0, MAX_TILE / max(height, width))
    tile = max(1, round(width * scale)), max(1, round(height * scale))
    pitch_x, pitch_y = tile[0] + GRID_GAP, tile[1] + GRID_GAP
    grid = Image.new(
        "RGB", (max(map(len, lines)) * pitch_x - GRID_GAP, len(lines) * pitch_y - GRID_GAP), "white"
    )
    for y, line in enumerate(lines):
        for x, pixels in enumerate(((line * std + mean) * 255).round().clamp(0, 255).byte().numpy()):
            grid.paste(Image.fromarray(pixels).resize(tile), (x * pitch_x, y * pitch_y))
    return grid
