from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from scipy import stats

from fastood.beton.catalog import Buckets
from fastood.data import draws
from fastood.data.sampler import Batching, Sampler
from fastood.data.splits import Splits
from fastood.kernels import rows as col
from fastood.methods.registry import METHODS
from fastood.system.errors import InputError
from tests.support import random_images, toy_recipe, write_images


def make_sampler(data, *overrides, rank=0, world_size=1, **batching):
    recipe = toy_recipe(data, *overrides)
    splits, views = Splits(recipe.data, recipe.seed), recipe.method.views()
    return Sampler(splits, views, recipe.optim.batch_size, rank, world_size, Batching(**batching))


def steps_of(sampler, view, epoch=0):
    plan = sampler.plan(epoch)
    return [plan.rows[a:b][sampler.slices(step)[view]] for step, (a, b) in enumerate(pairwise(plan.bounds))]


def rows_of(sampler, view, epochs=1):
    return np.concatenate([rows for epoch in range(epochs) for rows in steps_of(sampler, view, epoch)])


def uneven_set(folder, counts):
    labels = np.repeat(np.arange(len(counts)), counts)
    path = write_images(
        folder / "uneven.beton", random_images(len(labels)), labels, [(str(n),) for n in range(len(counts))]
    )
    return f"data.train={path}", f"data.test={path}", "data.holdout={}", "data.val_fraction=0"


@pytest.mark.parametrize("method", METHODS)
def test_each_known_image_is_the_anchor_once_an_epoch(data, method):
    sampler = make_sampler(data, f"method.name={method}", "optim.batch_size=7")
    for view in sampler.views:
        if not view.outliers:
            rows = rows_of(sampler, view.name)
            assert sorted(rows[:, col.INDEX]) == sampler.splits.train.indices.tolist()
            assert (rows[:, col.SOURCE] == col.KNOWN).all()


def test_without_shuffling_the_images_come_in_the_order_of_the_file(data):
    sampler = make_sampler(data, shuffle=False)
    assert rows_of(sampler, "clean")[:, col.INDEX].tolist() == sampler.splits.train.indices.tolist()


@pytest.mark.parametrize("method", ["erm", "oe", "ternary_mixoe", "regmixup"])
def test_drop_last_leaves_only_full_batches(data, method):
    sampler = make_sampler(data, f"method.name={method}", "optim.batch_size=7", drop_last=True)
    assert [len(rows) for rows in steps_of(sampler, "clean")] == [7] * (96 // 7)


@pytest.mark.parametrize(
    ("count", "world_size", "sizes"),
    [(9, 1, [4, 4, 1]), (9, 2, [4, 5]), (10, 2, [4, 4, 2]), (3, 2, [3])],
)
def test_a_last_batch_stands_alone_if_it_has_an_image_for_each_rank(count, world_size, sizes):
    assert np.diff(Batching(min_rows=1).bounds(count, 4, world_size)).tolist() == sizes


def test_a_plan_depends_on_seed_and_epoch_alone(data):
    one, other = (make_sampler(data, "method.name=ternary_mixoe") for _ in range(2))
    one.plan(0)
    assert np.array_equal(one.plan(3).rows, other.plan(3).rows)
    assert not np.array_equal(one.plan(3).rows, one.plan(4).rows)
    assert not np.array_equal(
        one.plan(3).rows, make_sampler(data, "method.name=ternary_mixoe", "seed=1").plan(3).rows
    )


def test_methods_see_the_same_clean_images(data):
    plain, mixed = make_sampler(data), make_sampler(data, "method.name=ternary_mixoe")
    assert np.array_equal(rows_of(plain, "clean"), rows_of(mixed, "clean"))


def test_a_class_sorted_file_gives_mixed_batches(data):
    assert all(len(set(rows[:, col.LABEL])) > 1 for rows in steps_of(make_sampler(data), "clean"))


@pytest.mark.parametrize("partners", ["independent", "batch"])
def test_same_class_partners_are_other_images_unless_alone(data, tmp_path, partners):
    uneven = uneven_set(tmp_path, [1, 2, 3, 9, 1, 6])
    sampler = make_sampler(
        data, *uneven, "method.name=intra_mixup", f"method.partners={partners}", "optim.batch_size=5"
    )
    rows = rows_of(sampler, "in_in", epochs=20)
    anchors, others = rows[:, col.INDEX], rows[:, col.PARTNER + col.INDEX]
    labels = sampler.splits.files.train.labels
    assert np.array_equal(labels[anchors], labels[others])
    assert np.array_equal(anchors == others, np.isin(labels[anchors], [0, 4]))


@pytest.mark.parametrize(("method", "choices"), [("intra_mixup", 3), ("inter_mixup", 7)])
def test_partners_are_uniform(data, tmp_path, method, choices):
    rows = rows_of(
        make_sampler(data, *uneven_set(tmp_path, [4, 4]), f"method.name={method}"), "in_in", epochs=300
    )
    pairs = Counter(map(tuple, rows[:, [col.INDEX, col.PARTNER + col.INDEX]].tolist()))
    assert len(pairs) == 8 * choices
    assert stats.chisquare(list(pairs.values())).pvalue > 0.001


@pytest.mark.parametrize("batch_size", [4, 7, 16, 33])
@pytest.mark.parametrize("method", ["intra_mixup", "inter_mixup", "ternary_mixoe"])
def test_batch_partners_are_already_in_the_batch(data, method, batch_size):
    sampler = make_sampler(
        data, f"method.name={method}", "method.partners=batch", f"optim.batch_size={batch_size}"
    )
    for rows in steps_of(sampler, "in_in"):
        assert sorted(rows[:, col.PARTNER + col.INDEX]) == sorted(rows[:, col.INDEX])
        assert (rows[:, col.PARTNER + col.INDEX] != rows[:, col.INDEX]).all()


def test_pairing_keeps_every_image_and_strands_few():
    random, stranded, total = np.random.default_rng(0), 0, 0
    for _ in range(200):
        labels = np.repeat(np.arange(classes := random.integers(2, 30)), random.integers(2, 40, classes))
        bounds = np.append(np.arange(0, len(labels) - 1, random.integers(4, 50)), len(labels))
        order = draws.order_in_pairs(
            random.permutation(len(labels)), labels, Buckets.of(labels, classes).offsets, bounds
        )
        assert sorted(order) == list(range(len(labels)))
        stranded += sum((np.bincount(labels[order[a:b]]) == 1).sum() for a, b in pairwise(bounds))
        total += len(labels)
    assert stranded / total < 0.002


def test_outliers_cycle_through_all_but_the_reserved(data):
    sampler = make_sampler(data, "method.name=oe", "method.outliers_per_image=3")
    drawn, pool = rows_of(sampler, "outlier", epochs=3)[:, col.INDEX], sampler.splits.outliers.indices
    assert len(drawn) == 3 * 3 * len(sampler.splits.train)
    cycles = drawn[: len(drawn) // len(pool) * len(pool)].reshape(-1, len(pool))
    assert (np.sort(cycles) == pool).all()
    assert len({tuple(cycle) for cycle in cycles}) == len(cycles)
    assert len(pool) == 40 and not set(pool) & set(sampler.splits.reserved_outliers.indices)


def test_lambda_is_one_a_batch_and_each_view_draws_its_own(data):
    sampler = make_sampler(data, "method={name: ternary_mixoe, mix: linear, lambda_per: batch}")
    for in_in, in_out in zip(steps_of(sampler, "in_in"), steps_of(sampler, "in_out"), strict=True):
        assert len(set(in_in[:, col.LAMBDA])) == len(set(in_out[:, col.LAMBDA])) == 1
        assert in_in[0, col.LAMBDA] != in_out[0, col.LAMBDA]


@pytest.mark.parametrize("alpha", [0.2, 1, 2])
def test_lambda_follows_the_beta_distribution(data, alpha):
    sampler = make_sampler(
        data, "method.name=inter_mixup", f"method.alpha={alpha}", "method.lambda_per=sample"
    )
    floats = rows_of(sampler, "in_in", epochs=20).view(np.float32)
    assert stats.kstest(floats[:, col.LAMBDA], stats.beta(alpha, alpha).cdf).pvalue > 0.001
    assert np.array_equal(floats[:, col.LAMBDA], floats[:, col.BLEND])


def test_cutmix_lambda_is_the_share_of_pixels_left(data):
    rows = rows_of(make_sampler(data, "method.name=mixoe", "method.mix=cut"), "in_out", epochs=30)
    top, bottom, left, right = rows[:, col.BOX_TOP :].T
    assert (
        (top >= 0) & (top <= bottom) & (bottom <= 10) & (left >= 0) & (left <= right) & (right <= 10)
    ).all()
    area = (bottom - top) * (right - left) / 100
    np.testing.assert_allclose(rows.view(np.float32)[:, col.LAMBDA], 1 - area, atol=1e-7)
    # A box of side s about a uniform centre keeps s - s^2 / 4 of each side after clipping.
    side = np.sqrt(1 - np.random.default_rng(0).beta(2, 2, 100_000))
    assert area.mean() == pytest.approx(np.mean((side - side**2 / 4) ** 2), abs=0.015)


def test_each_partner_has_its_own_augmentation(data):
    jitter = "data.augment.brightness=0.25", "data.augment.saturation=1.5"
    rows = rows_of(make_sampler(data, "method.name=intra_mixup", *jitter), "in_in", epochs=10)
    for draw in (rows[:, col.ANCHOR :], rows[:, col.PARTNER :]):
        assert set(draw[:, col.TOP]) == set(draw[:, col.LEFT]) == {-1, 0, 1, 2, 3}
        assert set(draw[:, col.FLIP]) == set(draw[:, col.SATURATION_FIRST]) == {0, 1}
        assert (
            stats.kstest(draw[:, col.BRIGHTNESS].view(np.float32), stats.uniform(0.75, 0.5).cdf).pvalue
            > 0.001
        )
        assert (
            stats.kstest(draw[:, col.SATURATION].view(np.float32), stats.uniform(0, 2.5).cdf).pvalue > 0.001
        )
    assert np.mean(rows[:, col.TOP] == rows[:, col.PARTNER + col.TOP]) == pytest.approx(1 / 5, abs=0.05)


@pytest.mark.parametrize("world_size", [2, 3, 5])
def test_the_ranks_slices_together_are_the_one_process_batch(data, world_size):
    settings = "method.name=ternary_mixoe", "method.oe_weight=1", "optim.batch_size=17"
    whole = make_sampler(data, *settings)
    ranks = [make_sampler(data, *settings, rank=rank, world_size=world_size) for rank in range(world_size)]
    for view in whole.views:
        for expected, *slices in zip(*(steps_of(each, view.name) for each in (whole, *ranks)), strict=True):
            assert np.array_equal(np.concatenate(slices), expected)


@pytest.mark.parametrize(
    ("batch_size", "world_size", "sizes"),
    [(95, 1, [96]), (94, 1, [94, 2]), (500, 1, [96]), (31, 2, [31, 31, 34]), (46, 2, [46, 46, 4])],
)
def test_a_last_batch_with_fewer_than_two_rows_a_rank_joins_the_one_before(
    data, batch_size, world_size, sizes
):
    assert (
        np.diff(make_sampler(data, f"optim.batch_size={batch_size}", world_size=world_size).bounds).tolist()
        == sizes
    )


def test_too_many_ranks_for_the_batch(data):
    with pytest.raises(InputError, match="9 processes need 18 images"):
        make_sampler(data, world_size=9)


def test_mixoe_s_lambda_can_follow_an_uneven_beta(data):
    method = "method={name: mixoe, mix: linear, alpha: 0.5, outlier_alpha: 2, lambda_per: sample}"
    floats = rows_of(make_sampler(data, method), "in_out", 20).view(np.float32)
    assert stats.kstest(floats[:, col.LAMBDA], stats.beta(0.5, 2).cdf).pvalue > 0.001


def test_a_vanishing_alpha_gives_one_image_or_the_other(data):
    floats = rows_of(make_sampler(data, "method={name: inter_mixup, alpha: 1e-300}"), "in_in", 3).view(
        np.float32
    )
    assert set(floats[:, col.LAMBDA].round(3)) == {0, 1}


@pytest.mark.parametrize("method", ["erm", "intra_mixup"])
def test_alternate_flips_show_each_image_s_other_side_in_the_next_epoch(data, method):
    settings = f"method.name={method}", "data.augment={flip: alternate, vertical_flip: true}"
    sampler, sides = make_sampler(data, *settings), []
    for epoch in range(4):
        rows = np.concatenate(steps_of(sampler, sampler.views[0].name, epoch))
        sides.append(rows[rows[:, col.INDEX].argsort(), col.FLIP])
    mirrored, others = np.array(sides) & col.MIRRORED, np.array(sides) & ~col.MIRRORED
    assert (mirrored[1:] != mirrored[:-1]).all() and 0.3 < (mirrored[0] > 0).mean() < 0.7
    assert 0.3 < (others[1:] != others[:-1]).mean() < 0.7


@pytest.mark.parametrize("per", ["batch", "sample"])
def test_either_mix_is_drawn_as_lambda_is(data, per):
    sampler = make_sampler(data, "method={name: inter_mixup, mix: either}", f"method.lambda_per={per}")
    steps = np.stack([rows for epoch in range(40) for rows in steps_of(sampler, "in_in", epoch)])
    blend, lam = (steps.view(np.float32)[..., column] for column in (col.BLEND, col.LAMBDA))
    top, bottom, left, right = np.moveaxis(steps[..., col.BOX_TOP :], 2, 0)
    is_cut = blend == 1
    np.testing.assert_allclose(
        lam, np.where(is_cut, 1 - (bottom - top) * (right - left) / 100, blend), atol=1e-7
    )
    assert not bottom[~is_cut].any()
    assert is_cut.mean() == pytest.approx(0.5, abs=0.1)
    assert (is_cut == is_cut[:, :1]).all() == (per == "batch")
