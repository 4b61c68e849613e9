import numpy as np
import pytest
import simplejpeg
import torch
from PIL import Image
from scipy.spatial.distance import cdist

from fastood.images.photo_crops import photo_crops
from fastood.models.image_statistics import image_statistics
from fastood.scores.keys import eval_settings
from fastood.scores.scorer import KnownImages, LabelledFeatures, Scorer


def slow_statistics(image):
    found = [*image.mean((1, 2)), *np.log(image.std((1, 2)) + 0.02)]
    red, green, blue = image
    planes = np.array([image.mean(0), red - blue, green - (red + blue) / 2])
    for count in (1, 1, 3):
        if min(planes.shape[1:]) > 1:
            for axis in (1, 2):
                found += [*np.log(np.abs(np.diff(planes[:count], axis=axis)).mean((1, 2)) + 0.01)]
            height, width = planes.shape[1] // 2, planes.shape[2] // 2
            planes = planes[:, : 2 * height, : 2 * width].reshape(3, height, 2, width, 2).mean((2, 4))
    return found


def domain_knn(known, others):
    images = LabelledFeatures(len(known["features"]), lambda: [(known, torch.zeros(len(known["features"])))])
    scorer = Scorer(["domain_knn"], torch.nn.Linear(8, 2), eval_settings({}), torch.device("cpu"))
    return scorer.fit(KnownImages(images, images, 0)).score(others)["domain_knn"]


@pytest.mark.parametrize("shape", [(32, 32), (9, 21), (5, 7), (1, 1)])
def test_the_image_statistics_equal_their_formula(shape):
    images = torch.randn(3, 3, *shape).double()
    np.testing.assert_allclose(image_statistics(images), [slow_statistics(each.numpy()) for each in images])


def test_a_jpeg_has_the_statistics_of_its_source():
    def statistics(images):
        return image_statistics(torch.tensor(np.stack(images)).permute(0, 3, 1, 2) / 64).numpy()

    sources = [np.asarray(Image.fromarray(each).resize((32, 32))) for each in photo_crops(60, range(60, 200))]
    stored = [
        simplejpeg.decode_jpeg(simplejpeg.encode_jpeg(each, 90, colorsubsampling="420")) for each in sources
    ]
    moved = np.abs(statistics(stored) - statistics(sources)).mean(0)
    assert (moved < 0.2 * statistics(sources).std(0)).all()


def test_domain_knn_equals_its_formula():
    known, others = ({"features": torch.rand(n, 8), "image_statistics": torch.randn(n, 6)} for n in (50, 9))
    covariance = np.cov(known["image_statistics"].numpy().T, bias=True)
    inverse = np.linalg.inv(covariance + (1e-3 + 1 / 50) * np.trace(covariance) / 6 * np.eye(6))

    def distances(images, rank):
        by_features = np.sqrt(2 * cdist(images["features"], known["features"], "cosine").clip(0))
        by_statistics = cdist(
            images["image_statistics"], known["image_statistics"], "mahalanobis", VI=inverse
        )
        return np.sort([by_features, by_statistics])[..., rank]

    usual, far = np.quantile(distances(known, 5), [0.5, 0.95], axis=1, keepdims=True)
    total = ((distances(others, 4) - usual) / np.maximum(far - usual, far / 10)).sum(0)
    np.testing.assert_allclose(domain_knn(known, others), 2 / (2 + total + np.sqrt(total**2 + 1)), rtol=1e-3)


@pytest.mark.parametrize("count", [1, 2, 20])
def test_known_images_that_are_all_the_same_still_rank_above_another(count):
    known = {"features": torch.ones(count, 8), "image_statistics": torch.zeros(count, 6)}
    same, other = domain_knn(
        known, {"features": torch.ones(2, 8), "image_statistics": torch.eye(7)[[6, 0], :6]}
    )
    assert same > other >= 0
