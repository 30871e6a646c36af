"""Renders an episode as a GIF: the observation beside the full board."""

import io

import numpy as np
from PIL import Image, ImageDraw

_HEIGHT, _MAX_WIDTH, _GAP, _CAPTION_HEIGHT = 210, 840, 12, 20  # Pixels.
_FRAME_MS, _LAST_FRAME_MS = 120, 1500


def to_rgb(images: np.ndarray) -> np.ndarray:
  """Returns the first three channels in [0, 1], repeating the last of fewer."""
  channels = np.minimum(np.arange(3), images.shape[-1] - 1)
  return images[..., channels].astype(float).clip(0, 1)


def _upscale_image(image: np.ndarray) -> Image.Image:
  scale = max(1, min(_HEIGHT // image.shape[0], _MAX_WIDTH // image.shape[1]))
  pixels = np.rint(to_rgb(image) * 255).astype(np.uint8)
  return Image.fromarray(pixels.repeat(scale, 0).repeat(scale, 1))


def encode_gif(
  views: np.ndarray | None, boards: np.ndarray | None, scores: np.ndarray
) -> bytes:
  """Takes one or two arrays of images [T, rows, columns, channels], and T scores."""
  panels = [images for images in (views, boards) if images is not None]

  def render_frame(step: int) -> Image.Image:
    images = [_upscale_image(panel[step]) for panel in panels]
    captions = ["the agent's view", f"step {step}, score {scores[step]:g}"]
    width = sum(image.width + _GAP for image in images) + _GAP
    height = max(image.height for image in images) + _CAPTION_HEIGHT + _GAP
    canvas, left = Image.new("RGB", (width, height), "#44506b"), _GAP
    draw = ImageDraw.Draw(canvas)
    draw.fontmode = "1"  # Antialiasing would exhaust the GIF's palette.
    for image, caption in zip(images, captions[-len(images) :], strict=True):
      canvas.paste(image, (left, _CAPTION_HEIGHT))
      draw.text((left, 3), caption, "white", font_size=12)
      left += image.width + _GAP
    return canvas

  render_frame(0).save(
    content := io.BytesIO(),
    "GIF",
    save_all=True,
    append_images=map(render_frame, range(1, len(scores))),
    duration=[_FRAME_MS] * (len(scores) - 1) + [_LAST_FRAME_MS],
    loop=0,
  )
  return content.getvalue()
