"""Made-up files in the official formats."""

import json

import numpy as np
import pandas as pd

OBJECTS = ["Ball", "Boat", "Cake", "Chair", "Dog", "Hat", "Kite", "Oven"]
MIAP = "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax,"
MIAP += "IsOccluded,IsTruncated,IsGroupOf,IsDepictionOf,IsInsideOf"


IMAGE_IDS = (
    "ImageID,Subset,OriginalURL,OriginalLandingURL,License,AuthorProfileURL,Author,Title,"
    "OriginalSize,OriginalMD5,Thumbnail300KURL,Rotation"
)
PEOPLE = ["Boy", "Girl", "Man", "Person", "Woman"]


def write_rotations(folder, angles):
    """Open Images' file of image IDs, from the text of each image's Rotation."""
    rows = [
        f'{name.removesuffix(".jpg")},validation,u,u,u,u,"Last, First","A\n""title""",1,m,,{angle}'
        for name, angle in angles.items()
    ]
    (folder / "validation-images-with-rotation.csv").write_text("\n".join([IMAGE_IDS, *rows]))


def write_miap(folder, count, names=OBJECTS):
    """Write MIAP and Open Images files; return what a reader should find."""
    rng = np.random.default_rng(0)
    classes = ["LabelName,DisplayName", *(f"/m/{name.lower()},{name}" for name in names)]
    people, boxes, truth = (
        [f"{MIAP},GenderPresentation,AgePresentation"],
        ["ImageID,Source,LabelName,Confidence,XMin"],
        [],
    )
    for i in range(count):
        image, gender = f"{i:015d}a", "none" if i < 2 else str(rng.choice(["female", "male"]))
        shown = {
            "female": ["Predominantly Feminine"] * 2,
            "male": ["Unknown", "Predominantly Masculine"],
        }
        shown["none"] = ["Predominantly Feminine", "Predominantly Masculine"] if i else ["Unknown"]
        age = rng.choice(["Young", "Middle", "Older"], p=[0.45, 0.45, 0.1])
        people += [f"{image},/m/01g317,1,0,1,0,1,0,0,0,0,0,{look},{age}" for look in shown[gender]]
        objects = [name for name in names if rng.random() < 0.5]
        boxes += [
            f"{key},xclick,/m/{name.lower()},1,0.5"
            for name in objects
            for key in (image, image, "f" * 16)
        ]
        truth.append({"id": f"{image}.jpg", "gender": gender, "objects": objects})
    files = {
        "oidv7-class-descriptions-boxable.csv": classes,
        "open_images_extended_miap_boxes_val.csv": people,
        "validation-annotations-bbox.csv": boxes,
    }
    for name, lines in files.items():
        (folder / name).write_text("\n".join(lines) + "\n")
    write_rotations(folder, {row["id"]: "0.0" for row in truth})
    return pd.DataFrame(truth)


def write_celeba(folder, count):
    """CelebA's two files, with eight attributes; return the images' names."""
    rng = np.random.default_rng(0)
    ids = [f"{i + 1:06d}.jpg" for i in range(count)]
    names = [*OBJECTS, "Male", "Young"]
    table = pd.DataFrame(rng.choice([-1, 1], (count, len(names))), ids, names)
    rows = table.to_csv(sep=" ", header=False, lineterminator="\n")
    (folder / "list_attr_celeba.txt").write_text(f"{count}\n{' '.join(names)}\n{rows}")
    people = [f"{name} {i // 2}" for i, name in enumerate(ids)]
    (folder / "identity_CelebA.txt").write_text("\n".join(people))
    return ids


def write_coco(folder, captions):
    """COCO's annotations for images with one caption each; return the images' ids."""
    images = [{"id": i, "file_name": f"{i}.jpg"} for i in range(len(captions))]
    notes = [{"image_id": i, "caption": caption} for i, caption in enumerate(captions)]
    instances = {"images": images, "categories": [], "annotations": []}
    (folder / "instances_val2014.json").write_text(json.dumps(instances))
    (folder / "captions_val2014.json").write_text(json.dumps({"annotations": notes}))
    return [f"val2014/{image['file_name']}" for image in images]
