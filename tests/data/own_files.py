"""Writing a user's files, and comparing what was read with them."""

from PIL import Image
from torch.utils.data import Dataset


def write_folders(folder, images, labels, suffix=".png", convert=lambda image: image):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        convert(Image.fromarray(image)).save(folder / str(label) / f"{number:02}{suffix}")
    return str(folder)


def contents(data):
    """Every image of every split with its class name, in a comparable form."""
    parts = [data.train, data.scored["val/clean"], data.scored["test/clean"]]
    return sorted(
        (data.class_names[label], image.numpy().tobytes())
        for part in parts
        for image, label in zip(part.images, part.labels.flatten(), strict=True)
    )


def expected(images, labels):
    return sorted(
        (str(label), image.tobytes()) for image, label in zip(images, labels, strict=True)
    )


class Pictures(Dataset):
    def __init__(self, images, labels, pipeline=lambda image: image):
        self.images, self.labels, self.pipeline = images, labels, pipeline

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, row):
        return self.pipeline(Image.fromarray(self.images[row])), self.labels[row]
