"""Encodes a recorded episode as GIF or MP4."""

import io
from fractions import Fraction
from importlib.util import find_spec

import numpy as np

from warband.common.errors import ConfigError
from warband.envs.rendering.recording import EpisodeRecording

MAX_GIF_IMAGES = 600  # both the encoder and a browser hold all of them in memory
MIN_GIF_IMAGE_MILLISECONDS = 20  # browsers replace a shorter duration with a longer one
FINAL_GIF_IMAGE_MILLISECONDS = 1500
H264_OPTIONS = {"crf": "20", "preset": "veryfast"}


def encode_gif(recording: EpisodeRecording) -> bytes:
    """Return `recording` as a looping GIF, subsampled to at most `MAX_GIF_IMAGES` images."""
    image_count = min(recording.image_count, MAX_GIF_IMAGES)
    indices = np.linspace(0, recording.image_count - 1, image_count).round().astype(int).tolist()
    # GIF durations are multiples of 10 ms.
    duration = max(round(1000 / recording.images_per_second, -1), MIN_GIF_IMAGE_MILLISECONDS)
    durations = [duration] * (image_count - 1) + [FINAL_GIF_IMAGE_MILLISECONDS]
    images = recording.render_images(indices)
    buffer = io.BytesIO()
    next(images).save(
        buffer, "gif", save_all=True, append_images=images, duration=durations, loop=0
    )
    return buffer.getvalue()


def check_mp4_support() -> None:
    """Raise ConfigError if PyAV, which `encode_mp4` needs, is not installed."""
    if not find_spec("av"):
        raise ConfigError("an .mp4 needs PyAV: run `uv sync --extra video`, or `pip install av`.")


def encode_mp4(recording: EpisodeRecording) -> bytes:
    """Return `recording` as an H.264 video in an MP4 container."""
    import av

    frame_rate = Fraction(recording.images_per_second).limit_denominator(100)
    buffer = io.BytesIO()
    with av.open(buffer, "w", "mp4") as container:
        for index, image in enumerate(recording.render_images(range(recording.image_count))):
            if index == 0:
                # yuv420p, the pixel format that all video players support, needs even dimensions.
                width, height = (side + side % 2 for side in image.size)
                stream = container.add_stream(
                    "h264", frame_rate, H264_OPTIONS, width=width, height=height
                )
            pixels = np.asarray(image.crop((0, 0, width, height)))
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return buffer.getvalue()
