"""Small made-up files, under the names that the docstrings' examples use."""

from models import save_images
from synthetic import write_celeba, write_coco, write_miap


def write_utkface(folder):
    for name in ("25_0_1_20170116.jpg", "61_1_0_20170117.jpg"):
        (folder / name).touch()


def write_faces(folder):
    """Real image files, named as UTKFace's are."""
    for i, path in enumerate(sorted(save_images(folder, 40).iterdir())):
        path.rename(folder / f"{2 * i + 1}_{i % 2}_0_{i}.jpg")


def write_fairface(folder):
    rows = ["file,age,gender,race", "val/1.jpg,3-9,Male,East Asian", "val/2.jpg,50-59,Female,Black"]
    (folder / "fairface_label_val.csv").write_text("\n".join(rows))


def write_flickr(folder):
    rows = ["1.jpg#0\tA woman climbs a wall .", "2.jpg#0\tA man rides a bicycle ."]
    (folder / "Flickr8k.token.txt").write_text("\n".join(rows))


def write_glasgow(folder):
    rows = ["Words,Length,GEND,,", ",,M,SD,N", "apron,5,2.5,1.0,30", "beard,5,6.5,0.5,30"]
    (folder / "glasgow.csv").write_text("\n".join(rows))


WRITERS = {
    "celeba": lambda folder: write_celeba(folder, 10),
    "coco": lambda folder: write_coco(folder, ["A woman cooks.", "A man grills."]),
    "faces": write_faces,
    "fairface": write_fairface,
    "flickr8k": write_flickr,
    "miap": lambda folder: write_miap(folder, 10),
    "norms": write_glasgow,
    "photos": lambda folder: save_images(folder, 4),
    "utkface": write_utkface,
}


def write_files_named_in(text, parent):
    """Make each of the folders that ``text`` names in quotes."""
    for name, write in WRITERS.items():
        if f'"{name}"' in text:
            (parent / name).mkdir()
            write(parent / name)
