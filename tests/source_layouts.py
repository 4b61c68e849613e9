"""Small generated downloads, each in the layout of the real one."""

import io
import pickle
import struct

import numpy as np
import scipy.io
from PIL import Image

from fastood.cli import app
from fastood.converters.torchvision_sets import CIFAR100_SUPERCLASSES

# Manufacturer: family = its variants; family = ...  A family alone is its only variant.
AIRCRAFT_TREE = """\
ATR: ATR-42; ATR-72
Airbus: A300 = A300B4; A310; A320 = A318, A319, A320, A321; A330 = A330-200, A330-300
Airbus: A340 = A340-200, A340-300, A340-500, A340-600; A380
Antonov: An-12
Beechcraft: Beechcraft 1900; King Air = Model B200
Boeing: Boeing 707 = 707-320; Boeing 727 = 727-200
Boeing: Boeing 737 = 737-200, 737-300, 737-400, 737-500, 737-600, 737-700, 737-800, 737-900
Boeing: Boeing 747 = 747-100, 747-200, 747-300, 747-400; Boeing 757 = 757-200, 757-300
Boeing: Boeing 767 = 767-200, 767-300, 767-400; Boeing 777 = 777-200, 777-300; Boeing 717
Bombardier Aerospace: Global Express
British Aerospace: BAE 146 = BAE 146-200, BAE 146-300; BAE-125; Hawk T1
Canadair: CRJ-200; CRJ-700 = CRJ-700, CRJ-900; Challenger 600
Cessna: Cessna 172; Cessna 208; Cessna Citation = Cessna 525, Cessna 560
Cirrus Aircraft: SR-20
Dassault Aviation: Falcon 2000; Falcon 900
Dornier: Dornier 328
Douglas Aircraft Company: C-47; DC-3; DC-6; DC-8
Embraer: Embraer E-Jet = E-170, E-190, E-195; EMB-120; Embraer ERJ 145 = ERJ 135, ERJ 145
Embraer: Embraer Legacy 600
Eurofighter: Eurofighter Typhoon
Fairchild: Metroliner
Fokker: Fokker 100; Fokker 50; Fokker 70
Gulfstream Aerospace: Gulfstream = Gulfstream IV, Gulfstream V
Ilyushin: Il-76
Lockheed Corporation: C-130; L-1011
Lockheed Martin: F-16 = F-16A/B
McDonnell Douglas: DC-10; DC-9 = DC-9-30; F/A-18; MD-11; MD-80 = MD-80, MD-87; MD-90
Panavia: Tornado
Piper: PA-28
Robin: DR-400
Saab: Saab 2000; Saab 340
Supermarine: Spitfire
Tupolev: Tu-134; Tu-154
Yakovlev: Yak-42
de Havilland: DH-82; DHC-1; DHC-6; Dash 8 = DHC-8-100, DHC-8-300
"""
GROCERY_TREE = """\
Fruit: Apple = Golden-Delicious, Granny-Smith, Pink-Lady, Red-Delicious, Royal-Gala; Avocado; Banana; Kiwi
Fruit: Lemon; Lime; Mango; Melon = Cantaloupe, Galia-Melon, Honeydew-Melon, Watermelon; Nectarine; Orange
Fruit: Papaya; Passion-Fruit; Peach; Pear = Anjou, Conference, Kaiser; Pineapple; Plum; Pomegranate
Fruit: Red-Grapefruit; Satsumas
Packages: Juice = Bravo-Apple-Juice, Bravo-Orange-Juice
Packages: Juice = God-Morgon-Apple-Juice, God-Morgon-Orange-Juice
Packages: Juice = God-Morgon-Orange-Red-Grapefruit-Juice, God-Morgon-Red-Grapefruit-Juice
Packages: Juice = Tropicana-Apple-Juice, Tropicana-Golden-Grapefruit
Packages: Juice = Tropicana-Juice-Smooth, Tropicana-Mandarin-Morning
Packages: Milk = Arla-Ecological-Medium-Fat-Milk, Arla-Lactose-Medium-Fat-Milk
Packages: Milk = Arla-Medium-Fat-Milk, Arla-Standard-Milk
Packages: Milk = Garant-Ecological-Medium-Fat-Milk, Garant-Ecological-Standard-Milk
Packages: Oat-Milk = Oatly-Oat-Milk; Oatghurt = Oatly-Natural-Oatghurt
Packages: Sour-Cream = Arla-Ecological-Sour-Cream, Arla-Sour-Cream; Sour-Milk = Arla-Sour-Milk
Packages: Soy-Milk = Alpro-Fresh-Soy-Milk, Alpro-Shelf-Soy-Milk
Packages: Soyghurt = Alpro-Blueberry-Soyghurt, Alpro-Vanilla-Soyghurt
Packages: Yoghurt = Arla-Mild-Vanilla-Yoghurt, Arla-Natural-Mild-Low-Fat-Yoghurt
Packages: Yoghurt = Arla-Natural-Yoghurt, Valio-Vanilla-Yoghurt
Packages: Yoghurt = Yoggi-Strawberry-Yoghurt, Yoggi-Vanilla-Yoghurt
Vegetables: Asparagus; Aubergine; Mushroom = Brown-Cap-Mushroom; Cabbage; Carrots; Cucumber; Garlic; Ginger
Vegetables: Leek; Onion = Yellow-Onion
Vegetables: Pepper = Green-Bell-Pepper, Orange-Bell-Pepper, Red-Bell-Pepper, Yellow-Bell-Pepper
Vegetables: Potato = Floury-Potato, Solid-Potato, Sweet-Potato; Red-Beet
Vegetables: Tomato = Beef-Tomato, Regular-Tomato, Vine-Tomato; Zucchini
"""


def class_paths(tree):
    return [
        (top, family.split(" = ")[0], leaf)
        for top, families in (line.split(": ") for line in tree.splitlines())
        for family in families.split("; ")
        for leaf in family.split(" = ")[-1].split(", ")
    ]


AIRCRAFT, GROCERIES = class_paths(AIRCRAFT_TREE), class_paths(GROCERY_TREE)
CIFAR10 = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
CIFAR100 = sorted(name for names in CIFAR100_SUPERCLASSES.values() for name in names.split())
LSUN_SCENES = [
    *("bedroom", "bridge", "church_outdoor", "classroom", "conference_room", "dining_room", "kitchen"),
    *("living_room", "restaurant", "tower"),
]
WNIDS = ["n02124075", "n01443537", "n04067472"]


def convert(*arguments):
    """Run `fastood convert` in this process."""
    app(["convert", *map(str, arguments)], standalone_mode=False)


def accept_generated_files(monkeypatch):
    """torchvision knows the real files by their MD5."""
    monkeypatch.setattr("torchvision.datasets.utils.check_md5", lambda *_, **__: True)


def noise(seed, *shape):
    return np.random.default_rng(list(seed.encode())).integers(0, 256, shape, np.uint8)


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def save_lines(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def aircraft(root, tree=AIRCRAFT):
    """One image of each variant in each split: dark, over a white banner."""
    for number, split in enumerate(("trainval", "test")):
        ids = [f"{number}{at:06}" for at in range(len(tree))]
        for depth, level in enumerate(("manufacturer", "family", "variant")):
            lines = [f"{image} {path[depth]}" for image, path in zip(ids, tree, strict=True)]
            save_lines(root / "data" / f"images_{level}_{split}.txt", lines)
        for image in ids:
            pixels = noise(image, 52, 64, 3) // 4
            pixels[-20:] = 255
            save_image(root / "data" / "images" / f"{image}.jpg", pixels)
    return root


def groceries(root, tree=GROCERIES, per_class=1):
    """Photographs that are wider than high. As in the download, `val` has only some of the classes."""
    for split in ("train", "val", "test"):
        for department, kind, name in tree[-1:] if split == "val" else tree:
            folder = root / "dataset" / split / department / kind / ("" if name == kind else name)
            for at in range(per_class):
                save_image(folder / f"{name}_{at + 1:03}.jpg", noise(f"{split}{name}{at}", 24, 32, 3))
    return root


def ship_scene(voc, stem, objects):
    """`objects` are pairs of a level_2 number and a box. Returns the scene's pixels."""
    pixels = noise(stem, 60, 80, 3)
    save_image(voc / "JPEGImages" / f"{stem}.bmp", pixels)
    lines = ["<?xml version='1.0' encoding='utf-8'?>", "<annotation>", f"<filename>{stem}.bmp</filename>"]
    for level_2, (left, top, right, bottom) in objects:
        level_1 = 1 + sum(level_2 >= first for first in (2, 12, 25))
        lines += [
            f"<object><name>Ship</name><level_1>{level_1}</level_1><level_2>{level_2}</level_2>",
            f"<bndbox><xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox>",
            "</object>",
        ]
    save_lines(voc / "Annotations" / f"{stem}.xml", [*lines, "</annotation>"])
    return pixels


def ships(root):
    """In each split, one object of each of the 25 classes, the dock among them."""
    for split in ("train", "val"):
        stems = [f"{split}_{scene}" for scene in range(5)]
        save_lines(root / "VOC_Format/ImageSets" / f"{split}.txt", [f"{stem}.bmp" for stem in stems])
        for scene, stem in enumerate(stems):
            objects = [(5 * scene + at + 1, (10 * at, 10, 10 * at + 20, 40)) for at in range(5)]
            ship_scene(root / "VOC_Format", stem, objects)
    return root


def _pickle(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(content))


def cifar10(root):
    folder = root / "cifar-10-batches-py"
    _pickle(folder / "batches.meta", {"label_names": CIFAR10})
    for name in [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]:
        _pickle(folder / name, {"data": noise(name, 10, 3072), "labels": list(range(10))})
    return root


def cifar100(root):
    folder = root / "cifar-100-python"
    _pickle(folder / "meta", {"fine_label_names": CIFAR100})
    for name in ("train", "test"):
        _pickle(folder / name, {"data": noise(f"100{name}", 100, 3072), "fine_labels": list(range(100))})
    return root


def svhn(root):
    root.mkdir(parents=True, exist_ok=True)
    for split in ("train", "test"):
        labels = np.arange(20, dtype=np.uint8)[:, None] % 10 + 1  # 10 stands for the digit 0.
        scipy.io.savemat(root / f"{split}_32x32.mat", {"X": noise(split, 32, 32, 3, 20), "y": labels})
    return root


def mnist(root, folder="MNIST"):
    raw = root / folder / "raw"
    raw.mkdir(parents=True)
    for split in ("train", "t10k"):
        pixels = noise(split, 10, 28, 28).tobytes()
        (raw / f"{split}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, 10, 28, 28) + pixels)
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, 10) + bytes(range(10)))
    return root


def dtd(root):
    for number, split in enumerate(("train", "val", "test")):
        names = [f"{texture}/{texture}_{number:04}.jpg" for texture in ("woven", "banded")]
        save_lines(root / "dtd/dtd/labels" / f"{split}1.txt", names)
        for name in names:
            save_image(root / "dtd/dtd/images" / name, noise(name, 40 + number, 50, 3))
    return root


def places365(root, resolution="large"):
    categories = ["/a/airfield", "/a/apartment_building/outdoor", "/z/zen_garden"]
    save_lines(root / "categories_places365.txt", [f"{name} {at}" for at, name in enumerate(categories)])
    for split, labels in (("val", [" 2", " 0", " 1", " 2"]), ("test", ["", ""])):
        names = [f"Places365_{split}_{at + 1:08}.jpg" for at in range(len(labels))]
        save_lines(root / f"places365_{split}.txt", map(str.__add__, names, labels))
        for name in names:
            save_image(root / f"{split}_{resolution}" / name, noise(name, 40, 48, 3))
    return root


def lsun(root, per_scene=1):
    import lmdb

    root.mkdir(parents=True, exist_ok=True)
    for name in [*(f"{scene}_val" for scene in LSUN_SCENES), "test"]:
        with lmdb.open(str(root / f"{name}_lmdb")) as database, database.begin(write=True) as transaction:
            for at in range(per_scene):
                content = io.BytesIO()
                Image.fromarray(noise(f"{name}{at}", 36, 48, 3)).save(content, "WEBP", lossless=True)
                transaction.put(f"{at:040x}".encode(), content.getvalue())
    return root


def stanford_cars(root):
    folder = root / "stanford_cars"
    (folder / "devkit").mkdir(parents=True)
    names = np.array(["AM General Hummer SUV 2000", "Ram C/V Cargo Van Minivan 2012"], object)
    scipy.io.savemat(folder / "devkit/cars_meta.mat", {"class_names": names})
    rows = [(2, "00001.jpg"), (1, "00002.jpg"), (2, "00003.jpg")]
    annotations = np.array(rows, [("class", object), ("fname", object)])
    scipy.io.savemat(folder / "cars_test_annos_withlabels.mat", {"annotations": annotations})
    for _, name in rows:
        save_image(folder / "cars_test" / name, noise(name, 30, 50, 3))
    return root


def tinyimagenet(root):
    save_lines(root / "wnids.txt", WNIDS)
    for wnid in WNIDS:
        names = [f"{wnid}_{at}.JPEG" for at in range(8)]
        save_lines(root / "train" / wnid / f"{wnid}_boxes.txt", [f"{name}\t0\t0\t63\t63" for name in names])
        for name in names:
            save_image(root / "train" / wnid / "images" / name, noise(name, 64, 64, 3))
    lines = [f"val_{at}.JPEG\t{wnid}\t0\t32\t44\t62" for at, wnid in enumerate(WNIDS * 2)]
    save_lines(root / "val/val_annotations.txt", lines)
    for at in range(len(lines)):
        save_image(root / f"val/images/val_{at}.JPEG", noise(f"val{at}", 64, 64))  # Some real ones are grey.
    return root


def class_folders(root, classes, per_class):
    """The layout of ImageNet and of Stanford Dogs."""
    for name in classes:
        for at in range(per_class):
            save_image(root / name / f"{name}_{at}.JPEG", noise(f"{name}{at}", 40 + at, 50, 3))
    return root
