import struct
import zlib

import cv2
import numpy as np
import pytest
from conftest import make_street_image
from PIL import Image, ImageCms, ImageOps
from PIL.ExifTags import GPS, IFD, Base

from helios import HeliosError
from helios.media.images import DecodedImage, list_visible_files, load_image, write_image

IMAGE = make_street_image(0)[0]


def round_trip(source, output):
    decoded = load_image(source)
    write_image(output, decoded.with_pixels(decoded.oriented_rgb))
    return Image.open(output)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_rotated_image_is_relit_upright_and_keeps_layout(relighter, tmp_path, orientation):
    exif = Image.Exif()
    exif[Base.Orientation] = orientation
    IMAGE.save(tmp_path / "in.png", exif=exif)
    source = Image.open(tmp_path / "in.png")
    write_image(tmp_path / "out.png", relighter(source, -12))
    output = Image.open(tmp_path / "out.png")
    assert (output.size, output.getexif()[Base.Orientation]) == (IMAGE.size, orientation)
    assert np.array_equal(ImageOps.exif_transpose(output), relighter(np.asarray(ImageOps.exif_transpose(source)), -12))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_box_conversions_follow_orientation(orientation):
    image = Image.new("RGB", (40, 20))
    image.paste("white", (3, 5, 13, 9))
    image.getexif()[Base.Orientation] = orientation
    decoded = DecodedImage.of(image)
    assert decoded.geometry.convert_to_stored(*decoded.oriented_rgb.getbbox()) == (3, 5, 13, 9)
    assert np.multiply(decoded.locate(3, 5, 13, 9), 2 * decoded.oriented_rgb.size) == pytest.approx(
        decoded.oriented_rgb.getbbox()
    )


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
def test_write_image_drops_time_and_location(tmp_path, suffix):
    exif = Image.Exif()
    exif.update({Base.Make: "Maker", Base.DateTime: "2020:01:01 12:00:00"})
    exif[IFD.Exif] = {Base.DateTimeOriginal: "2020:01:01 12:00:00"}
    exif[IFD.GPSInfo] = {GPS.GPSLatitudeRef: "N", GPS.GPSDateStamp: "2020:01:01"}
    IMAGE.save(tmp_path / "in.jpg", exif=exif, xmp=b"<date>2020:01:01</date>", comment="2020:01:01")
    tags = round_trip(tmp_path / "in.jpg", tmp_path / f"out{suffix}").getexif()
    assert b"2020:01:01" not in (tmp_path / f"out{suffix}").read_bytes() and IFD.GPSInfo not in tags
    assert tags[Base.Make] == "Maker"


def test_load_image_scales_16_bit_gray(tmp_path):
    Image.fromarray(np.array([[0, 0x4000, 0xFFFF]], np.uint16)).save(tmp_path / "in.png", transparency=0x4000)
    result = np.asarray(round_trip(tmp_path / "in.png", tmp_path / "out.png"))
    assert result[0].tolist() == [[0, 0, 0, 255], [64, 64, 64, 0], [255, 255, 255, 255]]


def test_load_image_converts_color_profile_to_srgb(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    bgr = srgb.replace(b"rXYZ", b"swap").replace(b"bXYZ", b"rXYZ").replace(b"swap", b"bXYZ")  # swapped primaries
    bgr = bgr.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    Image.new("RGB", (4, 4), (200, 90, 30)).save(tmp_path / "in.png", icc_profile=bgr)
    assert load_image(tmp_path / "in.png").oriented_rgb.getpixel((0, 0)) == pytest.approx((30, 90, 200), abs=1)


def test_write_image_keeps_alpha_or_rejects_format(tmp_path):
    image = IMAGE.copy()
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    image.save(tmp_path / "in.png")
    for name in ("out.png", "out.webp"):
        assert np.array_equal(round_trip(tmp_path / "in.png", tmp_path / name).getchannel("A"), image.getchannel("A"))
    with pytest.raises(HeliosError, match="transparency"):
        round_trip(tmp_path / "in.png", tmp_path / "out.jpg")


@pytest.mark.parametrize("size", [(8000, 6400), (60000, 60000)])
def test_load_image_rejects_oversized_header(tmp_path, size):
    Image.new("RGB", (1, 1)).save(tmp_path / "big.png")
    data = bytearray((tmp_path / "big.png").read_bytes())
    data[16:24] = struct.pack(">II", *size)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "big.png").write_bytes(data)
    with pytest.raises(HeliosError, match="50 megapixels"):
        load_image(tmp_path / "big.png")


def test_write_image_failure_keeps_existing_file(tmp_path):
    (tmp_path / "out.webp").write_text("old")
    with pytest.raises(HeliosError, match="cannot write"):
        write_image(tmp_path / "out.webp", Image.new("RGB", (20000, 1)))  # too wide for WebP
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("out.webp", "old")]


def test_list_visible_files_skips_hidden_files_and_symlink_loops(tmp_path):
    for name in ("a/x.jpg", "a/._x.jpg", ".thumbnails/x.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert list_visible_files(tmp_path) == [tmp_path / "a" / "x.jpg"]


def test_load_image_matches_opencv(real_data, tmp_path):
    files = [file for file in list_visible_files(real_data / "formats") if file.suffix in (".png", ".jpg", ".webp")]
    assert len(files) > 40
    for file in files:
        result = np.asarray(round_trip(file, tmp_path / "out.png").convert("RGBA")).astype(int)
        colors = cv2.imread(str(file), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
        stored = cv2.imread(str(file), cv2.IMREAD_UNCHANGED)
        if "icc_profile" not in Image.open(file).info:  # OpenCV ignores profiles
            assert np.abs(result[..., :3] - colors).mean() < 1, file
        if stored.shape[2:] == (4,):
            assert np.abs(result[..., 3] - stored[..., 3] / np.iinfo(stored.dtype).max * 255).max() <= 1, file


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("low", "high"), [(464, 3936), (29000, 31000)])
def test_load_image_rejects_narrow_16_bit_range(tmp_path, channels, low, high):
    for name, bounds in (("narrow.png", (low, high)), ("full.png", (7000, 63000))):
        cv2.imwrite(str(tmp_path / name), np.linspace(*bounds, 16 * channels).astype(np.uint16).reshape(4, 4, channels))
    assert np.asarray(load_image(tmp_path / "full.png").oriented_rgb).max() == 63000 // 256
    with pytest.raises(HeliosError, match=f"span only {low} to {high}" if channels == 1 else "span only"):
        load_image(tmp_path / "narrow.png")
