"""Made-up files in the official formats."""

import numpy as np
import pandas as pd

OBJECTS = ["Ball", "Boat", "Cake", "Chair", "Dog", "Hat", "Kite", "Oven"]
MIAP = "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax,"
MIAP += "IsOccluded,IsTruncated,IsGroupOf,IsDepictionOf,IsInsideOf"


def write_miap(folder, count):
    """Write MIAP and Open Images files; return what a reader should find."""
    rng = np.random.default_rng(0)
    classes = ["LabelName,DisplayName", *(f"/m/{name.lower()},{name}" for name in OBJECTS)]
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
        objects = [name for name in OBJECTS if rng.random() < 0.5]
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
    return pd.DataFrame(truth)
