import csv
import shutil

import av
import cv2
import numpy as np
import pytest

from cpe_wsod import Detector, InputError, predict_images
from detectron2_ext.data.decoding import ImageError, read_image
from detectron2_ext.data.video import expected_frames, read_frames


def record(path, frames, rate=10, degrees=0, mirror=False):
    """A lossless video, which a player turns anticlockwise by `degrees` and then mirrors."""
    with av.open(path, "w") as container:
        stream = container.add_stream("png", rate, pix_fmt="rgb24")
        stream.height, stream.width, _ = frames[0].shape
        stream.set_display_rotation(degrees, hflip=mirror)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")))
        container.mux(stream.encode())
    return path


def counts(out):
    with open(out / "counts.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_frames_come_out_upright(tmp_path, turns, mirror):
    stored = np.random.default_rng(0).integers(256, size=(16, 24, 3), dtype=np.uint8)
    (frame,) = read_frames(record(tmp_path / "a.mov", [stored], degrees=90 * turns, mirror=mirror), 0)
    assert np.array_equal(frame.pixels, np.rot90(stored, turns)[:, :: -1 if mirror else 1])
    if not mirror:  # another reader agrees
        assert np.array_equal(cv2.VideoCapture(str(tmp_path / "a.mov")).read()[1][..., ::-1], frame.pixels)


@pytest.mark.parametrize(("fps", "wanted"), [(2, [0, 5]), (3, [0, 4, 7]), (0, range(10)), (60, range(10))])
def test_frames_are_sampled_by_time(tmp_path, fps, wanted):
    clip = record(tmp_path / "a.mov", [np.full((8, 8, 3), i, np.uint8) for i in range(10)])
    frames = [(round(frame.seconds, 3), frame.pixels.max()) for frame in read_frames(clip, fps)]
    assert frames == [(i / 10, i) for i in wanted] and expected_frames(clip, fps) == len(frames)


def test_a_playlist_opens_no_other_file(tmp_path):
    record(tmp_path / "private.mov", [np.zeros((8, 8, 3), np.uint8)])
    (tmp_path / "a.mp4").write_text("ffconcat version 1.0\nfile private.mov\n")
    with pytest.raises(ImageError, match="not a video"):
        next(read_frames(tmp_path / "a.mp4", 0))


def test_a_phones_video_is_counted_and_drawn(cpe, trained, photos, tmp_path, monkeypatch):
    upright, out = [read_image(photo)[:119] for photo in photos[:4]], tmp_path / "out"
    clip = record(tmp_path / "clip.MOV", [np.rot90(frame) for frame in upright], rate=4, degrees=-90)
    assert "Video frames: 2." in cpe("predict", trained, clip, "--output", out).out
    detector = Detector(trained)
    for row, seconds, frame in zip(counts(out), ("0.000", "0.500"), upright[::2], strict=True):
        wanted = detector(frame)
        assert (row["file"], row["seconds"], int(row["total"])) == (
            "clip.MOV",
            seconds,
            len(wanted.confident()),
        )
        assert float(row[f"best score: {wanted.names[0]}"]) == pytest.approx(wanted.scores[0], abs=1e-4)

    monkeypatch.setattr("cpe_wsod.predict_video.detect_one", lambda *_: pytest.fail("it detects again"))
    cpe("predict", trained, clip, "--output", out, "--threshold", 0)
    first, second = read_frames(out / "videos/clip.mp4", 0)
    assert (first.seconds, second.seconds, first.pixels.shape) == (0, 0.5, (120, 160, 3))
    drawn, plain = (
        np.array(detector(upright[0]).confident(t).draw().resize((160, 120)), int) for t in (0, 1)
    )
    assert np.abs(first.pixels - drawn).mean() < np.abs(first.pixels - plain).mean() / 2


def test_a_card_of_photos_and_videos(trained, photos, tmp_path, monkeypatch):
    card, detector = tmp_path / "card", Detector(trained)
    card.mkdir()
    shutil.copy(photos[0], card / "a.jpg")
    clip = record(card / "b.mov", [read_image(photo) for photo in photos[:3]], rate=1)
    clip.write_bytes(b"junk".join(clip.read_bytes().rsplit(b"\x89PNG", 1)))  # spoils the last frame
    (card / "c.mp4").write_bytes(b"junk")
    for _ in range(2):  # what the first call wrote is no input
        written = predict_images(detector, card, card, threshold=1, class_folders="copy")
        assert (written.images, written.frames, set(written.skipped)) == (1, 2, {"b.mov", "c.mp4"})
    rows = [(row["file"], row["seconds"]) for row in counts(card) if row["status"] == "ok"]
    assert rows == [("a.jpg", ""), ("b.mov", "0.000"), ("b.mov", "1.000")]
    assert (card / "by_class/nothing found/b.mov").read_bytes() == clip.read_bytes()

    shutil.copy(clip, card / "videos/b.mp4")
    with pytest.raises(InputError, match=r"b\.mp4 would be overwritten"):
        predict_images(detector, clip, card)
    monkeypatch.setattr("detectron2_ext.data.video.find_spec", lambda name: None)
    with pytest.raises(InputError, match="pip install av"):
        predict_images(detector, clip, tmp_path / "out")


def test_a_video_keeps_its_name_beside_a_photo_of_another_folder(trained, photos, tmp_path):
    (tmp_path / "stills").mkdir()
    clip = record(tmp_path / "a.mov", [read_image(photos[0])])
    written = predict_images(trained, [shutil.copy(photos[0], tmp_path / "stills"), clip], tmp_path / "out")
    assert written.frames == 1 and counts(tmp_path / "out")[1]["file"] == "../a.mov"
    assert (tmp_path / "out/videos/a.mp4").exists()
