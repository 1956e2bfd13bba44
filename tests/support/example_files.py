"""Small made-up files, under the names that the docstrings' examples use."""

from models import save_images


def write_faces(folder):
    """Real image files, named as UTKFace's are."""
    for i, path in enumerate(sorted(save_images(folder, 40).iterdir())):
        path.rename(folder / f"{2 * i + 1}_{i % 2}_0_{i}.jpg")


WRITERS = {"faces": write_faces, "photos": lambda folder: save_images(folder, 4)}


def write_files_named_in(text, parent):
    """Make each of the folders that ``text`` names in quotes."""
    for name, write in WRITERS.items():
        if f'"{name}"' in text:
            (parent / name).mkdir()
            write(parent / name)
