"""Writes one set of labels as each labelling tool would. Shares no code with the readers.

A set is {path without suffix: (pixels, [(class name, box)])}.
"""

import json
from pathlib import PurePosixPath
from xml.sax.saxutils import quoteattr

import numpy as np
from helpers import noise, voc_xml
from PIL import Image

NAMES = ["裂纹", "a&b <i>", "no", "rolled in"]  # not in sorted order


def random_set(seed, splits=("",), count=6):
    """Mixed sizes, awkward names that recur in every split, and one defect-free image in each."""
    rng, images = np.random.default_rng(seed), {}
    for split in splits:
        for i in range(count):
            height, width = rng.integers(40, 90, 2).tolist()
            low = rng.integers(0, 20, (4 if i else 0, 2))
            boxes = np.hstack([low, low + rng.integers(4, 80, low.shape) / 4]).tolist()
            name = str(
                PurePosixPath(
                    split, ["1", "a b", "划痕_2", "c.d", "it's", "Z"][i % 6] * (1 + i // 6)
                )
            )
            images[name] = (
                noise(rng, height, width),
                list(zip(NAMES, map(tuple, boxes), strict=False)),
            )
    return images


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path)
    else:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def by_split(images):
    parts = {}
    for name, (pixels, objects) in images.items():
        split, _, stem = name.rpartition("/")
        parts.setdefault(split, []).append((stem, pixels, objects))
    return parts


def voc(folder, images):
    for split, part in by_split(images).items():
        for stem, pixels, objects in part:
            save(folder / split / "JPEGImages" / f"{stem}.png", pixels)
            save(
                folder / split / "Annotations" / f"{stem}.xml",
                voc_xml(objects, *pixels.shape[1::-1]),
            )


def yolo_rows(pixels, objects, polygons=False):
    rows, scale = [], np.array(pixels.shape[1::-1])
    for name, (x1, y1, x2, y2) in objects:
        points = [((x1 + x2) / 2, (y1 + y2) / 2), (x2 - x1, y2 - y1)]
        if polygons:
            points = [(x1, y1), (x2, (y1 + y2) / 2), ((x1 + x2) / 2, y2)]
        rows.append(
            " ".join([str(NAMES.index(name)), *(f"{v:.6f}" for v in (points / scale).flat)])
        )
    return "\n".join(rows)


def yolo(folder, images, polygons=False):
    lines = ["path: /home/someone/datasets/steel", "names:"]
    lines += [f"  {i}: {name}" for i, name in enumerate(NAMES)]
    for split, part in by_split(images).items():
        lines += [f"{split}: images/{split}"] * bool(split)
        for stem, pixels, objects in part:
            save(folder / "images" / split / f"{stem}.png", pixels)
            save(folder / "labels" / split / f"{stem}.txt", yolo_rows(pixels, objects, polygons))
    save(folder / "data.yaml", "\n".join(lines))


def darknet(folder, images):
    lines = ["classes = 4", "names = data/obj.names"]
    for split, part in by_split(images).items():
        for stem, pixels, objects in part:
            save(folder / f"obj_{split}_data" / f"{stem}.PNG", pixels)
            text = yolo_rows(pixels, objects).replace("\n", "\r\n") + "\r\n"
            save(folder / f"obj_{split}_data" / f"{stem}.txt", "\ufeff" + text)
        if split:
            lines.append(f"{split} = data/{split}.txt")
            listed = (f"D:\\darknet\\data\\obj_{split}_data\\{stem}.PNG\r\n" for stem, *_ in part)
            save(folder / f"{split}.txt", "".join(listed))
    save(folder / "obj.data", "\n".join(lines))
    save(folder / "obj.names", "\ufeff" + "\r\n".join(NAMES) + "\r\n\r\n")


def coco(folder, images):
    for split, part in by_split(images).items():
        categories = [{"id": 0, "name": "defects", "supercategory": "none"}]
        categories += [
            {"id": 5 + i, "name": n, "supercategory": "defects"} for i, n in enumerate(NAMES)
        ]
        file = {"categories": categories, "images": [], "annotations": []}
        for number, (stem, pixels, objects) in enumerate(part):
            save(folder / f"{split}2017" / f"{stem}.png", pixels)
            size = {"height": pixels.shape[0], "width": pixels.shape[1]}
            file["images"].append({"id": number, "file_name": f"{stem}.png", **size})
            file["annotations"] += [
                {
                    "image_id": number,
                    "category_id": 5 + NAMES.index(n),
                    "bbox": [x, y, r - x, b - y],
                }
                for n, (x, y, r, b) in objects
            ]
        save(folder / "annotations" / f"instances_{split}2017.json", "\ufeff" + json.dumps(file))


def labelme(folder, images):
    for name, (pixels, objects) in images.items():
        shapes = [
            {"label": label, "points": [[x2, y1], [x1, y2]], "shape_type": "rectangle"}
            for label, (x1, y1, x2, y2) in objects
        ]
        file = {"shapes": shapes, "imagePath": "..\\old\\stale.jpg", "imageData": None}
        save(folder / f"{name}.png", pixels)
        save(folder / f"{name}.json", json.dumps(file, ensure_ascii=False))


def cvat(folder, images):
    lines = ['<?xml version="1.0" encoding="utf-8"?>', "<annotations><version>1.1</version>"]
    for split, part in by_split(images).items():
        for stem, pixels, objects in part:
            save(folder / "images" / (subset := split.title()) / f"{stem}.png", pixels)
            size = f'height="{pixels.shape[0]}" width="{pixels.shape[1]}"'
            lines.append(f'<image name={quoteattr(f"{stem}.png")} subset="{subset}" {size}>')
            lines += [
                f'<box label={quoteattr(name)} xtl="{x1}" ytl="{y1}" xbr="{x2}" ybr="{y2}"/>'
                for name, (x1, y1, x2, y2) in objects
            ]
            lines.append('<tag label="coil 7"/></image>')
    save(folder / "annotations.xml", "\n".join([*lines, "</annotations>"]))


WRITERS = {
    "voc": voc,
    "yolo": yolo,
    "yolo polygons": lambda folder, images: yolo(folder, images, polygons=True),
    "darknet": darknet,
    "coco": coco,
    "labelme": labelme,
    "cvat": cvat,
}


def objects(dataset):
    return {
        s.name: [(dataset.classes[c], tuple(b)) for c, b in zip(s.labels, s.boxes, strict=True)]
        for s in dataset.samples
    }


def kinds(problems):
    return sorted(problem.kind for problem in problems)
