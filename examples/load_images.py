"""Samples for `model-harness add --samples`: the photos in `val/`, prepared as ImageNet classifiers expect them.

Copy this file, and change it to do just what your model's own preprocessing does. It needs Pillow.
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

PHOTOS = Path("val")
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def load_data():
    for path in sorted(PHOTOS.iterdir()):
        if path.suffix.lower() in (".jpg", ".jpeg", ".png"):
            with Image.open(path) as photo:
                square = ImageOps.fit(photo.convert("RGB"), (256, 256)).crop((16, 16, 240, 240))
            pixels = (np.asarray(square, np.float32) / 255 - MEAN) / DEVIATION
            # The key is the name of the model's input. `sample_name` is for reports and for --labels.
            yield {"image": pixels.transpose(2, 0, 1)[None], "sample_name": path.stem}
