"""Small datasets in each format. Each has a day and a night frame of 96×54 pixels, with the cars in `CARS`."""

import base64
import json
from pathlib import Path

import numpy as np
from conftest import make_street_image, read_file_tree
from PIL import Image

from helios.data.boxes import load_boxes
from helios.data.manifest import read_manifest

CARS = [(6, 20, 26, 40), (70, 20, 90, 40)]  # one in each half of the frame
YOLO_CARS = "".join(f"1 {(left + 10) / 96} {30 / 54} {20 / 96} {20 / 54}\n" for left, *_ in CARS)
FRAMES = {"000001": "day", "000002": "night"}


def save_image(path, image=None, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (image or make_street_image(0)[0]).save(path, quality=95, **options)


def save_frame(path, time_of_day="day", seed=0, **options):
    save_image(path, make_street_image(seed, time_of_day)[0], **options)


def write_text(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))


def load_json(path):
    return json.loads(Path(path).read_text())


def load_cars(manifest):
    """Return the rounded corners of each frame's cars."""
    frames = load_boxes(read_manifest(Path(manifest)))
    return [[tuple(map(round, box[1:])) for box in boxes if box.category.lower() == "car"] for boxes in frames]


def read_outputs(directory):
    files = read_file_tree(directory).items()
    return {name.removeprefix(f"{directory}/"): content for name, content in files if ".helios" not in name}


def make_class_mask(mode="L"):
    ids = np.arange(54, dtype=np.uint8)[:, None].repeat(96, 1) // 20 + np.eye(54, 96, dtype=np.uint8)
    return Image.fromarray(ids).convert(mode)


def make_scalabel_frame(name, time_of_day="daytime", **fields):
    labels = [{"category": "car", "box2d": dict(zip(("x1", "y1", "x2", "y2"), box, strict=True))} for box in CARS]
    return {"name": name, "attributes": {"timeofday": time_of_day}, "labels": labels} | fields


def make_coco_content(names):
    boxes = [[left, top, right - left, bottom - top] for left, top, right, bottom in CARS]
    pairs = [(image_id, box) for image_id in range(len(names)) for box in boxes]
    return {
        "images": [{"id": index, "file_name": name, "width": 96, "height": 54} for index, name in enumerate(names)],
        "annotations": [
            {"id": index + 1, "image_id": image_id, "category_id": 3, "bbox": box, "area": 400, "iscrowd": 0}
            for index, (image_id, box) in enumerate(pairs)
        ],
        "categories": [{"id": 3, "name": "car"}],
    }


def write_yolo(root):
    """With every way back to the source: an absolute root, an absolute list and pixel caches."""
    for stem, time_of_day in FRAMES.items():
        save_frame(root / f"images/train/{stem}.jpg", time_of_day)
        np.save(root / f"images/train/{stem}.npy", np.asarray(Image.open(root / f"images/train/{stem}.jpg")))
        write_text(root / f"labels/train/{stem}.txt", YOLO_CARS)
    write_text(root / "val.txt", "".join(f"{root.absolute()}/images/train/{stem}.jpg\n" for stem in FRAMES))
    write_text(root / "data.yaml", f"path: {root.absolute()}\ntrain: images/train\nval: val.txt\nnames: [bus, car]\n")


def write_darknet(root):
    for stem, time_of_day in FRAMES.items():
        save_frame(root / f"obj_train_data/{stem}.bmp", time_of_day)
        write_text(root / f"obj_train_data/{stem}.txt", YOLO_CARS)
    write_text(root / "train.txt", "\n".join(f"data/obj_train_data/{stem}.bmp" for stem in FRAMES))
    write_text(root / "obj.names", "bus\ncar\n")
    write_text(root / "obj.data", f"classes = 2\ntrain = {root.absolute()}/train.txt\nnames = obj.names\n")


def write_coco(root):
    for stem, time_of_day in FRAMES.items():
        save_frame(root / f"train/{stem}.jpg", time_of_day)
    write_text(root / "instances.json", make_coco_content([f"{root.absolute()}/train/{stem}.jpg" for stem in FRAMES]))


def write_scalabel(root):
    for stem, time_of_day in FRAMES.items():
        save_frame(root / f"{stem}.jpg", time_of_day)
    frames = [make_scalabel_frame("000001.jpg"), make_scalabel_frame("000002.jpg", "night")]
    write_text(root / "labels.json", {"frames": frames, "config": {"categories": [{"name": "car"}]}})


def write_voc(root):
    root /= "VOCdevkit/VOC2012"
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = "".join(
        f"<object><name>car</name><bndbox>{corners.format(left + 1, top + 1, right, bottom)}</bndbox></object>"
        for left, top, right, bottom in CARS
    )
    for stem, time_of_day in FRAMES.items():
        save_frame(image := root / f"JPEGImages/{stem}.jpg", time_of_day)
        save_image(root / f"SegmentationClass/{stem}.png", make_class_mask("P"))
        header = f"<filename>{stem}.jpg</filename><path>{image.absolute()}</path>"
        write_text(root / f"Annotations/{stem}.xml", f"<annotation>{header}{objects}</annotation>")
    for task in ("Main", "Segmentation"):
        write_text(root / f"ImageSets/{task}/train.txt", "000001\n000002\n")
    write_text(root / "ImageSets/Main/car_train.txt", "000001  1\n000002 -1\n")


def write_kitti(root):
    root /= "Kitti/raw"
    lines = "".join(f"Car 0.00 0 -1.57 {' '.join(map(str, box))} 1.5 1.6 3.9 1.0 1.7 20.0 -1.5\n" for box in CARS)
    for stem, time_of_day in FRAMES.items():
        save_frame(root / f"training/image_2/{stem}.png", time_of_day)
        write_text(root / f"training/label_2/{stem}.txt", lines)
        write_text(root / f"training/calib/{stem}.txt", "P2: 700 0 48 0 0 700 27 0 0 0 1 0\n")
        write_text(root / f"training/velodyne/{stem}.bin", f"points of {stem}")
    write_text(root / "ImageSets/train.txt", "000001\n000002\n")


def write_cityscapes(root):
    objects = [{"label": "car", "polygon": [box[:2], (box[2], box[1]), box[2:]]} for box in CARS]
    objects.append({"label": "sky", "polygon": [[0, 0], [96, 0], [96, 20]]})
    for stem, time_of_day in FRAMES.items():
        name = f"train/town/town_000000_{stem}"
        save_frame(root / f"leftImg8bit/{name}_leftImg8bit.png", time_of_day)
        write_text(root / f"gtFine/{name}_gtFine_polygons.json", {"imgWidth": 96, "imgHeight": 54, "objects": objects})
        write_text(root / f"camera/{name}_camera.json", {"baseline": 0.2})
        for task, mode in (("labelIds", "L"), ("labelTrainIds", "L"), ("color", "RGB")):
            save_image(root / f"gtFine/{name}_gtFine_{task}.png", make_class_mask(mode))


def write_labelme(root):
    shapes = [{"label": "car", "shape_type": "rectangle", "points": [box[:2], box[2:]], "flags": {}} for box in CARS]
    for stem, time_of_day in FRAMES.items():
        save_frame(image := root / f"images/{stem}.jpg", time_of_day)
        content = {"shapes": shapes, "imagePath": f"..\\images\\{stem}.jpg"}
        write_text(root / f"json/{stem}.json", content | {"imageData": base64.b64encode(image.read_bytes()).decode()})


def make_cvat_image(index, name, subset="Train", extra=""):
    boxes = "".join('<box label="car" occluded="0" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format(*box) for box in CARS)
    return f'<image id="{index}" name="{name}" subset="{subset}" width="96" height="54">{boxes}{extra}</image>\n'


def write_cvat(root):
    for stem, time_of_day in FRAMES.items():
        save_frame(root / f"images/Train/{stem}.jpg", time_of_day)
    images = "".join(make_cvat_image(index, f"{stem}.jpg") for index, stem in enumerate(FRAMES))
    write_text(root / "annotations.xml", f"<annotations>\n<version>1.1</version>\n{images}</annotations>")


def make_fiftyone_detections(label):
    return [{"label": label, "bounding_box": [left / 96, top / 54, 20 / 96, 20 / 54]} for left, top, *_ in CARS]


def write_fiftyone_labels(root):
    for stem, time_of_day in FRAMES.items():
        save_frame(root / f"data/{stem}.jpg", time_of_day)
    labels = dict.fromkeys(FRAMES, make_fiftyone_detections(1))
    write_text(root / "labels.json", {"classes": ["bus", "car"], "labels": labels})


def write_fiftyone_samples(root, tags=("train", "train")):
    samples, ids = [], ({"_id": {"$oid": f"{number:a>24}"}} for number in range(99))
    for (stem, time_of_day), tag in zip(FRAMES.items(), tags, strict=True):
        save_frame(root / f"data/{stem}.jpg", time_of_day)
        sample = next(ids) | {"filepath": f"data/{stem}.jpg", "tags": [tag]}
        for field, extra in (("ground_truth", {}), ("predictions", {"confidence": 0.5})):
            detections = [next(ids) | item | extra for item in make_fiftyone_detections("car")]
            sample[field] = {"_cls": "Detections", "detections": detections}
        samples.append(sample)
    write_text(root / "samples.json", {"samples": samples})


def write_mot(root):
    root /= "train/MOT17-02"
    for stem, time_of_day in FRAMES.items():
        save_frame(root / f"img1/{stem}.jpg", time_of_day)
    boxes = [f"{track},{left + 1},{top + 1},20,20" for track, (left, top, *_) in enumerate(CARS, 1)]
    write_text(root / "gt/gt.txt", "".join(f"{frame},{box},1,3,1.0\n" for box in boxes for frame in (1, 2)))
    write_text(root / "det/det.txt", "1,-1,7,21,20,20,0.9\n2,-1,7,21,20,20,0.8\n")
    write_text(root / "seqinfo.ini", "[Sequence]\nname=MOT17-02\nimDir=img1\nseqLength=2\nimExt=.jpg\n")


def write_nuscenes(root):
    """Two samples in Boston, at noon and at midnight, from two cameras and a lidar."""
    sensors = {"CAM_FRONT": "camera", "CAM_BACK": "camera", "LIDAR_TOP": "lidar"}
    tables = {name: [] for name in ("attribute", "visibility", "ego_pose", "sample", "sample_data")}
    tables["sensor"] = [{"token": name, "channel": name, "modality": modality} for name, modality in sensors.items()]
    tables["calibrated_sensor"] = [{"token": name, "sensor_token": name} for name in sensors]
    tables["log"] = [{"token": "log", "logfile": "n008", "location": "boston-seaport"}]
    tables["scene"] = [{"token": "scene", "log_token": "log"}]
    tables["map"] = [{"token": "map", "log_tokens": ["log"], "filename": "maps/boston.png"}]
    tables["category"] = [{"token": "car", "name": "vehicle.car"}]
    tables["instance"] = [{"token": "instance", "category_token": "car"}]
    tables["sample_annotation"] = [{"token": "box", "sample_token": "day", "instance_token": "instance"}]
    for time_of_day, timestamp in (("day", 1533142800_000000), ("night", 1533186000_000000)):
        tables["sample"].append({"token": time_of_day, "scene_token": "scene", "timestamp": timestamp})
        for name, modality in sensors.items():
            path = f"samples/{name}/n008__{name}__{timestamp}.{'jpg' if modality == 'camera' else 'pcd.bin'}"
            save_frame(root / path) if modality == "camera" else write_text(root / path, "points")
            links = (
                {"prev": "", "next": f"{name}-night"} if time_of_day == "day" else {"prev": f"{name}-day", "next": ""}
            )
            row = {"token": f"{name}-{time_of_day}", "filename": path, "timestamp": timestamp, "is_key_frame": True}
            tables["sample_data"].append(row | links | {"sample_token": time_of_day, "calibrated_sensor_token": name})
    save_frame(root / "maps/boston.png")
    for name, rows in tables.items():
        write_text(root / f"v1.0-mini/{name}.json", rows)


BOX_DATASETS = [write_yolo, write_darknet, write_coco, write_scalabel, write_voc, write_kitti, write_cityscapes]
BOX_DATASETS += [write_labelme, write_cvat, write_fiftyone_labels, write_fiftyone_samples, write_mot]
