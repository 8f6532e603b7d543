"""uint8 images [..., C, H, W] as PNGs inside the page."""

import base64
import io

import numpy as np
from PIL import Image

from sweeper.report.blocks import Picture


def data_uri(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def picture(image: np.ndarray, label: str = "") -> Picture:
    """Of [C, H, W]. A stereo pair is shown by its first view."""
    pixels = image.transpose(1, 2, 0) if len(image) == 3 else image[0]
    Image.fromarray(pixels).save(content := io.BytesIO(), "png")
    return Picture(data_uri(content.getvalue(), "image/png"), label)


def contact_sheet(images: np.ndarray) -> Picture:
    """Of [rows, columns, C, H, W], with a white line between images."""
    framed = np.pad(images, [(0, 0)] * 3 + [(0, 1)] * 2, constant_values=255)
    rows, columns, channels, height, width = framed.shape
    return picture(
        framed.transpose(2, 0, 3, 1, 4).reshape(channels, rows * height, columns * width)
    )
