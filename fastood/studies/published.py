"""The CIFAR-10 study of "Intra-Class Mixup for Out-of-Distribution Detection", and its published figures."""

from collections.abc import Sequence

from fastood.beton.reader import Beton
from fastood.recipe.keys import differences, marks_of
from fastood.recipe.schema import Recipe
from fastood.system.settings import Mark

METHODS = ("erm", "inter_mixup", "intra_mixup")
RECIPES = tuple(f"cifar10/{method}" for method in METHODS)
SEEDS = (0, 1, 2, 3, 4)
# The paper's other four sets are large downloads. An override such as data.ood.svhn=FILE brings one back.
OVERRIDES = tuple(f"data.ood.{name}=null" for name in ("svhn", "places365", "textures", "lsun"))
APART = ("cifar100",)  # The paper leaves it out of CIFAR-10's mean.
IMAGES = {
    "data.train": 50_000,
    "data.test": 10_000,
    "data.ood.cifar100": 10_000,
    "data.ood.tinyimagenet": 10_000,
}
SIDE = 32
NO_DEPARTURE = Mark.RESUMABLE | Mark.FILE | Mark.UNGROUPED | Mark.INCIDENTAL | Mark.VERDICT

# In percent, in the order of METHODS: the mean and the standard deviation over five seeds.
Published = tuple[float, float] | None
ACCURACY: Sequence[Published] = (92.90, 0.27), (94.32, 0.29), (93.90, 0.34)  # Table 2.
# Tables 5 to 8, 10 and 11. Table 9, ODIN + cos, depends on a temperature that the paper does not give.
AUROC: dict[str, dict[str, Sequence[Published]]] = {
    "msp": {
        "cifar100": ((83.70, 1.66), (87.85, 0.31), (84.78, 0.54)),
        "tinyimagenet": ((83.44, 1.43), (84.84, 0.46), (87.43, 0.14)),
        "gaussian": ((69.91, 22.32), (94.70, 4.71), (81.91, 6.97)),
        "uniform": ((87.22, 3.08), (94.62, 3.83), (94.52, 3.10)),
    },
    "odin": {
        "tinyimagenet": ((88.40, 1.30), (72.57, 1.29), (90.10, 0.68)),
        "gaussian": ((90.59, 8.66), (99.42, 1.09), (88.98, 6.65)),
        "uniform": ((86.24, 5.85), (95.76, 3.70), (97.38, 1.05)),
    },
    "energy": {
        "tinyimagenet": ((88.99, 0.72), (77.21, 0.96), (90.57, 0.44)),
        "gaussian": ((79.97, 13.42), (96.94, 4.22), (83.90, 9.10)),
        "uniform": ((87.19, 3.56), (96.45, 1.97), (92.49, 4.02)),
    },
    "msp+cos": {
        "tinyimagenet": (None, None, (88.85, 0.34)),
        "gaussian": (None, None, (92.07, 1.95)),
        "uniform": (None, None, (95.49, 2.29)),
    },
    "energy+cos": {
        "tinyimagenet": (None, None, (90.60, 0.39)),
        "gaussian": (None, None, (90.76, 5.91)),
        "uniform": (None, None, (94.72, 2.99)),
    },
}
NOTES = (
    "Published figures are the mean ± the standard deviation over five seeds of a ResNet-18. The published "
    "mean is taken here over the same sets as ours; the paper's own mean has seven sets, without CIFAR-100.",
    "The paper does not give its epochs, batch size, augmentation, noise or ODIN settings; ours are choices.",
)


def departures(recipes: Sequence[Recipe]) -> list[str]:
    """How these runs differ from the paper's setting, as the shipped recipes have it."""
    found = []
    for recipe in recipes:
        for key, (ours, theirs) in differences(recipe, Recipe.from_yaml(_shipped(recipe))).items():
            if not marks_of(Recipe, key) & NO_DEPARTURE:
                found.append(f"{key} is {ours}, not {theirs}")
    if (seeds := len({recipe.seed for recipe in recipes})) != len(SEEDS):
        found.append(f"the number of seeds is {seeds}, not {len(SEEDS)}")
    data = recipes[0].data
    files = {"data.train": data.train, "data.test": data.test}
    files |= {f"data.ood.{name}": path for name, path in data.ood.items()}
    for key in (key for key in IMAGES if key in files):
        beton = Beton(files[key])
        if (len(beton), beton.shape) != (IMAGES[key], (SIDE, SIDE)):
            found.append(
                f"{key} has {len(beton):,} images of {beton.describe_sizes()}, "
                f"not {IMAGES[key]:,} of {SIDE}x{SIDE}"
            )
    return list(dict.fromkeys(found))


def _shipped(recipe: Recipe) -> str:
    return RECIPES[METHODS.index(recipe.method.name)]
