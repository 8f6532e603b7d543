"""Draws docs/corruptions.png: a digit under every corruption, at severities 1 to 5."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from sweeper.vision.data.operations import CORRUPTIONS
from sweeper.vision.data.sources.mnist import SAMPLE_PATH

COLUMNS, CELL, CAPTION, GAP = 4, 42, 16, 10
WIDTH, HEIGHT = 5 * (CELL + 1) + GAP, CAPTION + CELL + GAP

with np.load(SAMPLE_PATH) as sample:
    digit = torch.from_numpy(sample["test_images"][sample["test_labels"] == 3][1])[None, None]
page = Image.new("L", (COLUMNS * WIDTH, len(CORRUPTIONS) // COLUMNS * HEIGHT), 215)
for number, (name, corruption) in enumerate(CORRUPTIONS.items()):
    left, top = number % COLUMNS * WIDTH + GAP // 2, number // COLUMNS * HEIGHT + GAP // 2
    ImageDraw.Draw(page).text((left, top), name, fill=0, font_size=12)
    for severity in range(1, 6):
        pixels = corruption.at_severity(severity, digit, torch.tensor([2]), torch.clone)[0, 0]
        picture = Image.fromarray(pixels.numpy()).resize((CELL, CELL), Image.Resampling.NEAREST)
        page.paste(picture, (left + (severity - 1) * (CELL + 1), top + CAPTION))
page.save(Path(__file__).parents[1] / "docs" / "corruptions.png", optimize=True)
