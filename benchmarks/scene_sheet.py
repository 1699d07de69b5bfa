"""Render a contact sheet: one view of each family, above a row of their flow visualizations.

python benchmarks/scene_sheet.py docs/images/families.jpg
"""

import argparse
import tempfile

import cv2
import numpy as np

from longflow.dataset import View
from longflow.dataset.generate import render
from longflow.images import write_image
from longflow.pictures import flow_picture, flow_scale

# Family: the seed, and the factors that differ from `COMMON_FACTORS`.
SHOTS = {
    "street": (0, {"time_of_day": 18.5, "weather": "rain", "pitch": 4}),
    "valley": (0, {"pitch": -2, "camera_height": 0.45, "focal_length": 20}),
    "room": (1, {"camera_height": 0.6}),
    "herd": (0, {"time_of_day": 17, "pitch": -2, "focal_length": 48}),
    "reef": (1, {}),
    "clutter": (1, {"pitch": 20}),
    "closeup": (2, {"pitch": 2, "focal_length": 32}),
    "highway": (1, {"weather": "snow", "focal_length": 18, "motion_blur": 0.15}),
}
COMMON_FACTORS = {
    "time_of_day": 15,
    "weather": "cloudy",
    "fog": 0,
    "exposure": 0.2,
    "contrast": 1,
    "texture": 1,
    "pitch": -6,
    "camera_height": 0.2,
    "motion_blur": 0,
    "defocus": 0,
    "image_speed": 30,
    "fps": 30,
    "actor_density": 1,
}
RENDER_SIZE, SHEET_WIDTH, TILE_MARGIN = (480, 270), 1920, 3  # pixels


def make_row(images):
    """Resize the 16:9 `images` and concatenate them into a row `SHEET_WIDTH` pixels wide."""
    tile_width = SHEET_WIDTH // len(images)
    size = (tile_width - 2 * TILE_MARGIN, tile_width * 9 // 16 - 2 * TILE_MARGIN)
    padding = ((TILE_MARGIN,) * 2, (TILE_MARGIN,) * 2, (0, 0))
    tiles = [cv2.resize(image, size, interpolation=cv2.INTER_AREA) for image in images]
    return np.hstack([np.pad(tile, padding, constant_values=255) for tile in tiles])


def add_caption(image, text):
    """Return the uint8 `image` with white `text` and its shadow in the lower left corner."""
    mask, origin = np.zeros(image.shape[:2], np.uint8), (12, len(image) - 14)
    alpha = cv2.putText(mask, text, origin, cv2.FONT_HERSHEY_DUPLEX, 0.8, 255, 1, cv2.LINE_AA) / 255
    background = image * (1 - np.minimum(2.2 * cv2.blur(alpha, (15, 15)), 0.8))[..., None]
    return (background + (255 - background) * alpha[..., None]).astype(np.uint8)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output_path", help="output image file")
    parser.add_argument("--data", help="store in which to keep the renders; temporary by default")
    options = parser.parse_args()
    images, flow_images = [], []
    with tempfile.TemporaryDirectory() as temporary_directory:
        for family, (seed, factors) in SHOTS.items():
            settings = {"seed": seed, "size": RENDER_SIZE, "frames": 2, "eyes": 1}
            store = render(
                family, options.data or temporary_directory, scene=COMMON_FACTORS | factors, **settings
            )
            clip = store[f"{family}-{seed}-0000"]
            flow = clip.flow(View(0, 0), View(0, 1))
            images.append(add_caption(clip.rgb(View(0, 0)), family))
            flow_images.append(flow_picture(flow, flow_scale(flow)))
    sheet = np.vstack([make_row(images[:4]), make_row(images[4:]), make_row(flow_images)])
    write_image(options.output_path, sheet, quality=80)


if __name__ == "__main__":
    main()
