"""Decodes a recording, and picks the callee's channel."""

from __future__ import annotations

import io
import os
from dataclasses import dataclass
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 16000
SUFFIXES = (".wav", ".mp3", ".ogg", ".oga", ".opus", ".flac")
MAX_BYTES = 1_000_000_000
MAX_SECONDS = 3600
MAX_CHANNELS = 8
_AV_VERSION = int(av.__version__.split(".")[0])
KEPT_SECONDS = 300  # detection is over long before this


@dataclass(frozen=True)
class Audio:
    samples: NDArray[np.int16]
    """Mono, at 16 kHz."""
    channel: int
    channels: int


def read_audio(path: str | os.PathLike[str], channel: int | None = None) -> Audio:
    if os.path.getsize(path) > MAX_BYTES:
        raise ValueError(f"a recording may have at most {MAX_BYTES:,} bytes")
    try:
        # The list keeps FFmpeg from treating a file as a playlist of other files or addresses.
        options = {"format_whitelist": "wav,mp3,ogg,flac"}
        # Before version 19, PyAV refuses a file whose tags are not UTF-8 unless told otherwise.
        lenient: dict[str, Any] = {"metadata_errors": "ignore"} if _AV_VERSION < 19 else {}
        with (
            open(path, "rb") as file,
            av.open(file, "r", options=options, **lenient) as container,
        ):
            tracks = _decode(container)
    except (av.FFmpegError, IndexError):
        raise ValueError("not a WAV, MP3, Ogg or FLAC recording, or a damaged one") from None
    if channel is not None and not 0 <= channel < len(tracks):
        raise ValueError(f"there is no channel {channel}: it has {len(tracks)}, numbered from 0")
    chosen = _first_to_sound(tracks) if channel is None else channel
    return Audio(np.ascontiguousarray(tracks[chosen]), chosen, len(tracks))


def _decode(container: av.container.InputContainer) -> NDArray[np.int16]:
    stream = container.streams.audio[0]
    if (container.duration or 0) / av.time_base > MAX_SECONDS:
        raise ValueError(f"a recording may last at most {MAX_SECONDS // 60} minutes")
    if not stream.codec_context or not 0 < stream.codec_context.layout.nb_channels <= MAX_CHANNELS:
        raise ValueError(f"a recording must have a known codec and 1 to {MAX_CHANNELS} channels")
    channels = stream.codec_context.layout.nb_channels
    resampler = av.AudioResampler(format="s16", rate=SAMPLE_RATE)
    frames: list[av.AudioFrame] = []
    count = 0
    try:
        for frame in container.decode(stream):
            frames += (resampled := resampler.resample(frame))
            if (count := count + sum(f.samples for f in resampled)) > KEPT_SECONDS * SAMPLE_RATE:
                break
    except av.FFmpegError:
        if not frames:  # a file that was cut short still has its beginning
            raise
    frames += resampler.resample(None)
    if not frames:
        raise ValueError("the recording is empty")
    samples = np.concatenate([frame.to_ndarray().reshape(-1, channels) for frame in frames])
    return samples.astype(np.int16).T


def _first_to_sound(tracks: NDArray[np.int16]) -> int:
    """On an outbound call the callee is heard first."""
    step = SAMPLE_RATE // 10
    usable = tracks.shape[1] // step * step
    if len(tracks) == 1 or not usable:
        return 0
    level = tracks[:, :usable].astype(np.float32).reshape(len(tracks), -1, step).std(axis=2)
    floor = np.percentile(level, 10, axis=1, keepdims=True)
    active = (level > level.max() / 10) & (level > 2 * floor)
    if not active.any():
        return int(level.mean(axis=1).argmax())
    first = int(active.any(axis=0).argmax())
    return int((level[:, first] * active[:, first]).argmax())


def to_mp3(samples: NDArray[np.int16]) -> bytes:
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp3") as container:
        stream = container.add_stream("mp3", rate=SAMPLE_RATE, layout="mono", bit_rate=24000)
        frame = av.AudioFrame.from_ndarray(samples[None, :], format="s16", layout="mono")
        frame.sample_rate = SAMPLE_RATE
        assert isinstance(stream, av.AudioStream)
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return buffer.getvalue()
