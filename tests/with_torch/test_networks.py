from dataclasses import replace

import numpy as np
import pytest
import torch

from nextpick.data.arrays import load_array, save_arrays
from nextpick.errors import NextpickError
from nextpick.recall.paths.eges import Eges
from nextpick.recall.paths.mf import MfSettings
from nextpick.recall.paths.sasrec import SasrecSettings
from nextpick_training.models import eges, mf, sasrec, two_tower
from nextpick_training.models.mf import MfNet
from nextpick_training.models.sasrec import SasrecNet
from nextpick_training.nn.dropout import PooledDropout
from nextpick_training.nn.losses import sampled_softmax
from nextpick_training.sampling.sequences import PAD, WindowCutter
from nextpick_training.trainer.export import check_export, export_network
from tests.support import shop
from tests.support.jobs import features_of, fit_context_for

DATA = shop.dataset()
MODULES = {"sasrec": sasrec, "two_tower": two_tower, "eges": eges, "mf": mf}


def source_weights(context):
    path = Eges(context.folder, np.empty(0))
    return path.source_weights(context.item_features, path.learned_rows(context.item_features))


@pytest.fixture(autouse=True)
def seeded():
    torch.set_num_threads(1)
    torch.manual_seed(0)


def new_sasrec(**settings):
    net = SasrecNet(DATA.active_item_count, features_of(DATA.items), SasrecSettings(**settings))
    net.mark_trained(np.arange(DATA.active_item_count), np.empty(0, int))
    return net.eval()


def fitted(name, folder, data=DATA, **options):
    context = fit_context_for(name, data, folder, **options)
    torch.manual_seed(0)
    MODULES[name].fit(context)
    return context


def weights_after(name, folder, data, steps):
    context = fitted(name, folder / str(steps), data, steps=steps)
    return torch.load(context.checkpoint)["weights"]


def test_no_position_sees_a_later_one():
    net = new_sasrec()
    windows, _ = WindowCutter(DATA.events).cut(np.array([1]), np.array([6]))
    later = np.arange(5) >= 3
    changed = replace(windows, items=windows.items + 50 * later, gaps=windows.gaps + later)
    before = net.hidden_states(windows, *net.embed_items(windows.items))[0]
    after = net.hidden_states(changed, *net.embed_items(changed.items))[0]
    assert torch.equal(before[:3], after[:3])
    assert not torch.allclose(before[3], after[3], atol=1e-2)


def test_padding_does_not_change_a_query():
    net = new_sasrec()
    cutter = WindowCutter(DATA.events)
    alone = net.query_vectors(cutter.cut_before(np.array([2]), window=50))[0]
    beside_longer = net.query_vectors(cutter.cut_before(np.array([2, 5]), window=50))[0]
    torch.testing.assert_close(alone, beside_longer)


def test_embeddings_start_small_with_a_zero_padding_row():
    net = new_sasrec()
    assert net.items.ids.weight.std().item() == pytest.approx(0.02, rel=0.05)
    assert not net.item_vectors(torch.tensor([PAD])).any()


@pytest.mark.parametrize("name", MODULES)
def test_training_keeps_the_padding_row_zero_and_moves_every_unk_row(tmp_path, name):
    # Without attributes to fall back on, EGES has to use its UNK row too.
    data = shop.dataset_of(shop.events()) if name == "eges" else DATA
    start = weights_after(name, tmp_path, data, steps=1)
    end = weights_after(name, tmp_path, data, steps=60)
    for table in [key for key in end if key.endswith("ids.weight")]:
        assert not end[table][PAD].any()
        assert torch.cosine_similarity(start[table][-1], end[table][-1], dim=0) < 0.99
    for table in [key for key in end if key.endswith("tokens") and len(end[key])]:
        assert torch.cosine_similarity(start[table][0], end[table][0], dim=0) < 0.99


def test_eges_learns_its_weights_for_each_item(tmp_path):
    """The label tells the aisle for half of the items, and is noise for the other half."""
    rng = np.random.default_rng(0)
    ids = [item for item, *_ in shop.items()[: shop.ITEMS]]
    labels = [
        (item, f"true{shop.aisle_of(item)}" if n % 2 else f"noise{rng.integers(3)}")
        for n, item in enumerate(ids)
    ]
    data = shop.dataset_of(shop.events(), item_file=shop.table(labels, label="category"))
    context = fitted("eges", tmp_path, data, steps=150)
    weights = source_weights(context)
    label_share = weights[data.items.ids.rows(ids), 1]
    assert label_share[1::2].mean() > label_share[::2].mean() + 0.03
    np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-5)


def test_eges_trains_every_table_and_keeps_contexts_apart(tmp_path):
    start = weights_after("eges", tmp_path, DATA, steps=1)
    end = weights_after("eges", tmp_path, DATA, steps=40)
    for table in ("items.ids.weight", "items.tokens", "contexts.weight", "source_logits.weight"):
        assert (end[table] - start[table]).abs().max() > 0.05, table
    assert not torch.allclose(end["contexts.weight"], end["items.ids.weight"], atol=0.05)


@pytest.mark.parametrize(("variant", "weights"), [("ges", [1 / 3] * 3), ("bge", [1.0])])
def test_ges_is_the_plain_mean_and_bge_the_id_alone(tmp_path, variant, weights):
    context = fitted("eges", tmp_path, path_sections={"eges": {"variant": variant}})
    learned = source_weights(context)[: shop.ITEMS]
    np.testing.assert_allclose(learned, np.tile(weights, (shop.ITEMS, 1)), atol=1e-6)


def test_a_new_item_in_eges_has_the_weights_that_all_items_share(tmp_path):
    context = fitted("eges", tmp_path, steps=150)
    path = Eges(context.folder, np.empty(0))
    row = DATA.items.ids.row("a3-new")
    weights = source_weights(context)
    id_share, aisle_share, title_share = weights[row]
    assert id_share == 0
    assert aisle_share != pytest.approx(title_share, abs=0.05)
    mean = context.item_features.pool(path.arrays["item_tokens"], weights[:, 1:])[row]
    vector = path.catalogue_arrays(context.item_features)["vectors"][row]
    np.testing.assert_allclose(vector, mean / np.linalg.norm(mean), atol=1e-6)


def test_the_id_only_towers_have_no_attribute_vectors(tmp_path):
    context = fitted("two_tower", tmp_path, path_sections={"two_tower": {"attributes": False}})
    assert not load_array(context.folder, "item_tokens").size
    assert not load_array(context.folder, "user_described").any()


@pytest.mark.parametrize("settings", [{"layers": 1}, {"layers": 3, "window": 4, "dimensions": 12}])
def test_export_passes_for_any_shape_and_fails_when_the_files_disagree(tmp_path, settings):
    net = new_sasrec(**settings)
    context = fit_context_for("sasrec", DATA, tmp_path)
    export_network(net, context)
    save_arrays(context.folder, gaps=-50 * load_array(context.folder, "gaps"))
    with pytest.raises(NextpickError, match="disagrees with torch"):
        check_export(net, context)


def test_with_every_item_as_a_negative_the_loss_is_the_full_softmax():
    states = torch.randn(6, 4, requires_grad=True)
    vectors = torch.randn(9, 4, requires_grad=True)
    targets = torch.arange(6)
    ignored = targets[:, None] == torch.arange(9)
    loss = sampled_softmax(states, vectors[targets], vectors, torch.zeros(9), ignored).mean()
    plain = torch.nn.functional.cross_entropy(states @ vectors.T, targets)
    torch.testing.assert_close(loss, plain)
    gradients = torch.autograd.grad(3 * loss, (states, vectors))
    plain_gradients = torch.autograd.grad(3 * plain, (states, vectors))
    torch.testing.assert_close(gradients, plain_gradients)


def test_mf_has_the_textbook_number_of_parameters():
    unk_and_padding = 2 * 2 * 33
    net = MfNet(user_count=6040, item_count=3706, settings=MfSettings())
    assert sum(parameter.numel() for parameter in net.parameters()) == 321_619 + unk_and_padding


def test_dropout_keeps_the_mean_and_changes_its_mask():
    dropout = PooledDropout(0.25)
    ones = torch.ones(200, 100)
    first = dropout(ones)
    second = dropout(ones)
    assert (first == 0).float().mean().item() == pytest.approx(0.25, abs=0.02)
    assert first.mean().item() == pytest.approx(1, abs=0.02)
    assert not torch.equal(first, second)
    assert torch.equal(dropout.eval()(ones), ones)
