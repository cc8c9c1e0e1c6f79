"""Draws a receipt, so that no photograph has to be kept."""

import base64
import io
from typing import Any

from PIL import Image, ImageDraw, ImageFont

LINES = [
    ("CORNER BAKERY", ""),
    ("2026-03-14", ""),
    ("Rye loaf", "4.50"),
    ("Coffee", "3.20"),
    ("TOTAL", "7.70"),
]


def draw(side: int = 512) -> Any:
    image, step = Image.new("RGB", (side, side), "white"), side // 7
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(step // 2)
    for row, (label, price) in enumerate(LINES, 1):
        pen.text((step, row * step), label, "black", font)
        pen.text((side - step, row * step), price, "black", font, anchor="ra")
    return image


def ask(image: Any, detail: str, question: str) -> list[dict[str, Any]]:
    file = io.BytesIO()
    image.save(file, "PNG")
    url = f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
    parts = [
        {"type": "image_url", "image_url": {"url": url, "detail": detail}},
        {"type": "text", "text": question},
    ]
    return [{"role": "user", "content": parts}]
