"""`vfi interpolate` on whole videos: quality and time beside FFmpeg's minterpolate, overhead, and memory.

python benchmarks/video_speed.py CLIP ... [--weights W --device D --precision P] [--only TABLE]

quality   Every other frame is dropped, and both programs restore it. PSNR is over RGB at 8 bits, averaged
          over the restored frames that both give. Times are of whole commands, with lossless output.
          Averaging is scored in the video's own samples, and in RGB, which is finer than YUV can store.
overhead  The whole command, with default settings, over the time that the network alone takes for the clip,
          from tensors on the device to tensors on the device. Then the same for `interpolate_frames`.
memory    The command's peak for the clip's first frames, and for ten times as many.

Needs `ffmpeg` on PATH.
"""

import argparse
import multiprocessing
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import av
import numpy as np
from timing import print_table, run_measured

from longflow.images import to_rgb_uint8
from longflow.vfi.metrics import compute_psnr
from longflow.video import read_video
from longflow.video.frame_format import FrameFormat, av_frame_to_array, get_planes

FFMPEG = ["ffmpeg", "-v", "error", "-y"]
VFI = [sys.executable, "-c", "from longflow.vfi.cli import main; main()", "interpolate", "--overwrite"]
MINTERPOLATE = "minterpolate=fps=50:mi_mode=mci:mc_mode=aobmc:vsbmc=1"
LOSSLESS = ["-c:v", "libx264", "-qp", "0", "-preset", "veryfast"]


def run_vfi(source, output_path, settings, *options):
    model = [
        f"--{name}={getattr(settings, name)}"
        for name in ("weights", "device", "precision")
        if getattr(settings, name)
    ]
    return run_measured([*VFI, source, "-o", output_path, *model, *options], stdout=subprocess.DEVNULL)


def extract_lossless(clip, output_path, filters, frame_count=None):
    """Write the stream that `vfi` would read, losslessly and at a constant 25 fps."""
    with read_video(clip) as video:
        stream = [
            "-i",
            clip,
            "-map",
            f"0:{video.stream_index}",
            "-vf",
            f"{filters},setpts=N/25/TB",
            "-r",
            "25",
        ]
    subprocess.run(
        [*FFMPEG, *stream, *(["-frames:v", str(frame_count)] if frame_count else []), *LOSSLESS, output_path],
        check=True,
    )
    return output_path


def read_frames(path):
    with read_video(path) as video:
        for frame in video.frames:
            yield frame.av_frame


def convert_to_rgb(av_frame):
    return to_rgb_uint8(av_frame_to_array(av_frame)).astype(np.float32)


def average_samples(first, second):
    frame_format = FrameFormat.from_av_frame(first)
    mean = av.VideoFrame(first.width, first.height, frame_format.format)
    dtype = np.uint8 if frame_format.bit_depth == 8 else np.uint16
    for target, *planes in zip(*(get_planes(frame, dtype) for frame in (mean, first, second)), strict=True):
        target[:] = np.rint(np.mean(planes, axis=0))
    return frame_format.set_color_tags(mean)


def measure_quality(clip, directory, settings):
    with read_video(clip) as video:
        if video.frame_count < 8:  # minterpolate never gives its last frames
            return [0, *"------"]
    halved = extract_lossless(clip, directory / "halved.mp4", "select=not(mod(n\\,2))")
    vfi_output, ffmpeg_output = directory / "ours.mp4", directory / "theirs.mp4"
    vfi_seconds, _ = run_vfi(halved, vfi_output, settings, "--crf", "0")
    ffmpeg_seconds, _ = run_measured([*FFMPEG, "-i", halved, "-vf", MINTERPOLATE, *LOSSLESS, ffmpeg_output])
    psnr_rows, previous, pending = [], None, None
    ground_truth_frames = read_frames(extract_lossless(clip, directory / "truth.mp4", "null"))
    for index, av_frames in enumerate(
        zip(ground_truth_frames, read_frames(vfi_output), read_frames(ffmpeg_output), strict=False)
    ):
        ground_truth, *outputs = map(convert_to_rgb, av_frames)
        if index % 2:
            pending = ground_truth, outputs
            continue
        assert all(np.abs(frame - ground_truth).mean() < 0.5 for frame in outputs), (
            f"frame {index} is misaligned"
        )
        if pending:
            middle, restored = pending
            restored.append(convert_to_rgb(average_samples(previous, av_frames[0])))
            restored.append(np.rint((convert_to_rgb(previous) + ground_truth) / 2))
            psnr_rows.append([compute_psnr(np.square(frame - middle).mean()) for frame in restored])
        previous = av_frames[0]
    decibels = [f"{value:.2f}" for value in np.mean(psnr_rows, axis=0)]
    return [len(psnr_rows), *decibels, vfi_seconds, ffmpeg_seconds]


def time_network(clip, settings):
    """Return the seconds of the network, which skips cuts like the command, and of `interpolate_frames`."""
    from longflow.ops.tensor_conversion import image_to_batch
    from longflow.runtime.devices import select_device_config
    from longflow.vfi.cut_detection import Transition, classify_transitions
    from longflow.vfi.interpolator import Interpolator
    from longflow.vfi.video import interpolate_frames

    interpolator = Interpolator(
        settings.weights, hardware=select_device_config(settings.precision, settings.device)
    )
    decoding_seconds = []

    def read_images():
        start = time.perf_counter()
        for av_frame in read_frames(clip):
            image = av_frame_to_array(av_frame)
            decoding_seconds.append(time.perf_counter() - start)
            yield image
            start = time.perf_counter()

    total, previous = 0, None
    for image, transition in classify_transitions(read_images(), lambda image: image):
        batch = image_to_batch(image, interpolator.hardware.device)
        start = time.perf_counter()
        encoded = interpolator.encode_tensor(batch)
        if transition is not Transition.CUT:  # its check for overflow waits for the device
            next(interpolator.synthesize_tensors(previous, encoded, [0.5]))
        total, previous = total + time.perf_counter() - start, encoded
    decoding_seconds.clear()
    start = time.perf_counter()
    for _ in interpolate_frames(interpolator, read_images(), dtype=image.dtype):
        pass
    return total, time.perf_counter() - start - sum(decoding_seconds)


def measure_overhead(clip, directory, settings):
    # In a process of its own: a child's peak memory starts at its parent's.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        network, python_seconds = pool.submit(time_network, clip, settings).result()
    command_seconds, _ = run_vfi(clip, directory / "out.mp4", settings)
    startup_seconds, _ = run_vfi(
        extract_lossless(clip, directory / "two.mp4", "null", 2),
        directory / "out.mp4",
        settings,
        "--factor",
        "1",
    )
    return [
        network,
        command_seconds,
        command_seconds / network,
        startup_seconds,
        (command_seconds - startup_seconds) / network,
        python_seconds / network,
    ]


def measure_memory(clip, directory, settings):
    short, long = (
        extract_lossless(clip, directory / "short.mp4", "null", settings.memory_frames),
        directory / "long.mp4",
    )
    subprocess.run([*FFMPEG, "-stream_loop", "9", "-i", short, "-c", "copy", long], check=True)
    row = []
    for source in short, long:
        with read_video(source) as video:
            frame_count = video.frame_count
        row += [frame_count, run_vfi(source, directory / "out.mp4", settings)[1]]
    return row


TABLES = {
    measure_quality: [
        "frames scored",
        "our dB",
        "minterpolate dB",
        "averaging samples dB",
        "averaging RGB dB",
        "our s",
        "minterpolate s",
    ],
    measure_overhead: [
        "network s",
        "command s",
        "ratio",
        "start-up s",
        "ratio without start-up",
        "Python ratio",
    ],
    measure_memory: ["frames", "GB", "frames", "GB"],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clips", nargs="+", type=Path)
    parser.add_argument("--weights")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--only", choices=["quality", "overhead", "memory"])
    parser.add_argument("--memory-frames", type=int, default=60)
    settings = parser.parse_args()
    for measure in reversed(TABLES):  # memory first, while this process is small
        if not settings.only or measure.__name__ == f"measure_{settings.only}":
            with tempfile.TemporaryDirectory() as directory:
                rows = [[clip.name, *measure(clip, Path(directory), settings)] for clip in settings.clips]
            print_table(["clip", *TABLES[measure]], rows)
            print(flush=True)


if __name__ == "__main__":
    main()
