import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from PIL import Image
from torch import nn
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import hmlc
from hmlc import descriptors as d
from hmlc.descriptors.fisher import mixture_sums
from hmlc.descriptors.patches import LOCALS
from hmlc.descriptors.photo_batch import PhotoBatch
from hmlc.descriptors.sift import COLORS

KINDS = {
    "rgb": d.RGBHistogram,
    "hsv": d.HSVHistogram,
    "lbp": d.LBP,
    "gist": lambda: d.GIST(32),
    "dense": lambda: d.BagOfWords("hue", n_words=16),
    "harris": lambda: d.BagOfWords("opponent", "harris", n_words=16),
    "pcanet": lambda: d.PCANetDescriptor(size=16),
    **{
        local: lambda local=local: d.FisherVector(local, 3)
        for local in ("color", "texture", "pixels", "sift")
    },
}


@pytest.fixture(scope="module", params=KINDS)
def case(request, crops):
    module = KINDS[request.param]().fit(crops)
    return KINDS[request.param], module, module(crops)


def assert_same(found, expected):
    """Signed square roots magnify rounding near zero, so rows are compared as wholes."""
    assert found.dtype == expected.dtype and found.shape == expected.shape
    assert ((found.cpu() - expected).norm(dim=1) <= 2e-3 * expected.norm(dim=1)).all()


def test_a_row_depends_on_its_own_photo_alone(case, crops):
    _, module, expected = case
    assert expected.isfinite().all() and len(expected.unique(dim=0)) == len(crops)
    assert_same(torch.cat([module(photo[None]) for photo in crops]), expected)
    assert_same(module(crops.flip(0)).flip(0), expected)


def test_the_form_of_the_input_does_not_matter(case, crops):
    _, module, expected = case
    strided = crops.repeat_interleave(2, 3)[..., ::2]
    floats = (crops / 255).requires_grad_()
    for images in floats, crops.numpy(), strided, crops.to(memory_format=torch.channels_last):
        assert_same(module(images), expected)
    assert_same(module(crops[:, :1]), module(crops[:, [0, 0, 0]]))
    assert module(crops[:0]).shape == (0, expected.shape[1])


def test_precision_settings_do_not_matter(case, crops, device, request):
    module = copy.deepcopy(case[1]).to(device)
    expected = module(crops).cpu()
    assert torch.cosine_similarity(expected, case[2]).min() > 0.995
    for flags in torch.backends.cuda.matmul, torch.backends.cudnn.conv:
        request.addfinalizer(partial(setattr, flags, "fp32_precision", flags.fp32_precision))
        flags.fp32_precision = "tf32"
    with torch.autocast(device.type, torch.bfloat16), torch.inference_mode():
        assert torch.equal(module(crops).cpu(), expected)
    assert_same(nn.Sequential(module).double()(crops), expected.double())
    assert_same(module.half().float()(crops), expected)


def test_state_survives_copies_and_files(case, crops, tmp_path):
    make, module, expected = case
    fresh = nn.Sequential(make())
    fresh.load_state_dict(nn.Sequential(module).state_dict())
    module.save(tmp_path / "model")
    for other in fresh, pickle.loads(pickle.dumps(module)), hmlc.load(tmp_path / "model"):
        assert_same(other(crops), expected)


def test_threads_share_a_module(case, crops):
    with ThreadPoolExecutor(3) as pool:
        assert_same(torch.cat(list(pool.map(case[1], crops.split(2)))), case[2])


@pytest.mark.parametrize("size", [(1, 1), (3, 70), (40, 40)])
def test_tiny_and_flat_photos_work(case, size):
    assert case[1](torch.full((1, 3, *size), 0.3)).isfinite().all()


def test_values_out_of_range_give_a_row_of_nan(case, crops):
    images = crops[:3] / 255
    images[0, 0, 0, 0], images[1] = torch.nan, crops[1]
    rows = case[1](images)
    assert rows[:2].isnan().all()
    assert_same(rows[2:], case[2][2:3])


def test_batches_shrink_when_memory_runs_short(crops):
    class Hungry(d.LBP):
        def _describe(self, batch):
            if len(batch) > 3:
                raise torch.OutOfMemoryError
            return super()._describe(batch)

    assert torch.equal(Hungry()(crops), d.LBP()(crops))


def test_dataloader_workers(crops):
    bag = d.BagOfWords(n_words=8).fit(crops)
    loader = torch.utils.data.DataLoader(crops.split(4), None, num_workers=1, collate_fn=bag)
    assert torch.equal(torch.cat(list(loader)), bag(crops))


def test_shared_work_changes_nothing(crops, backend):
    photos = crops[:1, :, :26, :30].to(backend)
    bags = [d.BagOfWords(color, n_words=2, points_per_photo=2).fit(photos) for color in ("gray", "hue")]
    for bag, rows in zip(bags, d.describe_all(bags, photos), strict=True):
        assert torch.equal(rows, bag(photos))


@pytest.mark.parametrize("color", COLORS)
def test_words_are_counted_by_region(crops, color):
    bag = d.BagOfWords(color, n_words=10).fit(crops)
    points = torch.cat(list(d.DenseGrid()(crops[:1]).values()))
    words = bag.codebook(d.SIFT(color)(crops[:1]))
    regions = bag(crops[:1]).view(8, 10)
    upper_right, lowest_band = (points[:, 1] < 22.5) & (points[:, 2] > 30.5), points[:, 1] >= 30
    for region, inside in (0, points[:, 0] == 0), (2, upper_right), (7, lowest_band):
        torch.testing.assert_close(regions[region], words[inside].bincount(minlength=10) / inside.sum())


def test_a_codebook_does_not_depend_on_batching(crops):
    whole, single = (d.BagOfWords(n_words=10, points_per_photo=7).fit(x) for x in (crops, list(crops)))
    assert torch.equal(whole.codebook.centers, single.codebook.centers)


def test_fit_takes_files_and_pictures(crops, tmp_path):
    pictures = [Image.fromarray(photo.permute(1, 2, 0).numpy()) for photo in crops]
    for number, picture in enumerate(pictures):
        picture.save(tmp_path / f"{number}.png")
    expected = d.BagOfWords(n_words=10).fit(crops).codebook.centers
    for given in pictures, tmp_path, torch.utils.data.TensorDataset(crops, torch.arange(8)):
        assert torch.equal(d.BagOfWords(n_words=10).fit(given).codebook.centers, expected)


def test_few_points_give_a_smaller_codebook(crops):
    with pytest.warns(UserWarning, match="only 100 points for 4,000"):
        assert d.BagOfWords().fit(crops[:2])(crops).shape == (8, 800)
    flat = torch.zeros(2, 3, 30, 30)
    with pytest.warns(UserWarning, match="only 1 points"):
        assert not d.BagOfWords(sampling="harris").fit(flat)(flat).any()


def test_fisher_vector_is_the_gradient_of_the_likelihood(crops):
    fisher = d.FisherVector("pixels", 4).fit(crops)
    points = (LOCALS["pixels"].extract(PhotoBatch(crops[:1]))[0] @ fisher.axes).double()
    means, spreads = (part.double().requires_grad_() for part in (fisher.means, fisher.variances.sqrt()))
    densities = torch.distributions.Normal(means, spreads).log_prob(points[:, None]).sum(2)
    (densities + fisher.priors.log()).logsumexp(1).sum().backward()
    gradient = torch.cat([means.grad * spreads, spreads.grad * spreads / 2**0.5], 1).detach()
    gradient = (gradient / fisher.priors.sqrt()[:, None]).flatten()
    assert torch.cosine_similarity(gradient.sign() * gradient.abs().sqrt(), fisher(crops[:1])[0], 0) > 0.999


@pytest.mark.cpu_kernels
@pytest.mark.parametrize("sizes", [(0, 4, 2, 1), (77, 9, 3, 5), (2100, 40, 17, 33)])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_the_mixture_twin_matches_its_definition(sizes, dtype):
    (count, width, dimensions, components), generator = sizes, torch.Generator().manual_seed(0)
    points = (torch.rand(2, count, width, generator=generator) * 4).to(dtype)
    axes = torch.randn(width, dimensions, generator=generator) / width
    slopes = 3 * torch.randn(components, 2 * dimensions + 1, generator=generator)
    expected = mixture_sums.__wrapped__(points, axes, slopes)
    torch.testing.assert_close(mixture_sums(points, axes, slopes), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", ["rgb", "lbp", "gist", "dense", "texture", "sift"])
def test_fake_photos_give_rows_of_the_right_shape(kind, crops):
    module = KINDS[kind]().fit(crops)
    expected = module(crops)
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert module(torch.empty(crops.shape)).shape == expected.shape


def test_corners_and_clusters_stay_on_their_device(monkeypatch):
    """The meta device takes the steps that CUDA does, and refuses to mix with the CPU as CUDA does."""
    monkeypatch.setattr("torch.fx.experimental._config.meta_nonzero_assume_all_nonzero", True)
    photos = torch.empty(2, 1, 9, 11, dtype=torch.uint8, device="meta")
    assert all(where.is_meta for where in d.HarrisLaplace().to("meta")(photos).values())
    centers = d.KMeans(3, max_iter=2).fit(photos[0, 0]).centers
    assert centers.is_meta and centers.shape == (3, 11) and centers.dtype == torch.uint8


def test_no_float64_is_kept_or_needed_to_describe(case, crops):
    """Apple's GPUs have no float64."""

    class Types(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            result = operator(*args, **kwargs or {})
            seen.update(value.dtype for value in tree_leaves(result) if isinstance(value, torch.Tensor))
            return result

    seen = set()
    with Types():
        case[1](crops[:1])
    assert torch.float32 in seen and torch.float64 not in seen
    if not isinstance(case[1], d.PCANetDescriptor):  # a net's eigenvalues stay on the host
        assert all(buffer.dtype != torch.float64 for buffer in case[1].buffers())


def test_an_interrupted_refit_keeps_the_earlier_fit(crops, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    fisher = d.FisherVector("color", 3).fit(crops[:4])
    expected = fisher(crops)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(d.KMeans, "forward", interrupt)  # it comes after the axes are learnt
        fisher.fit(255 - crops[4:].flip(1))
    assert torch.equal(fisher(crops), expected)


@pytest.mark.parametrize("call", [d.LBP(), d.SIFT(), d.HarrisLaplace()])
def test_pictures_and_paths_are_named_with_a_way_out(call, tmp_path):
    picture = Image.new("RGB", (9, 3))
    for given in picture, [picture, picture.resize((4, 4))]:
        with pytest.raises(TypeError, match=r"a PIL image.*pil_to_tensor"):
            call(given)
    for given in "oak.jpg", tmp_path / "oak.jpg", ["oak.jpg"]:
        with pytest.raises(TypeError, match=r"oak\.jpg.*decode_image"):
            call(given)


@pytest.mark.parametrize("kind", ["hsv", "gist"])
def test_compile_and_export_keep_the_answers(kind, crops):
    module = KINDS[kind]().fit(crops)
    torch.compiler.reset()
    assert_same(torch.compile(module, backend="eager")(crops), module(crops))
    assert_same(torch.export.export(module, (crops,)).module()(crops.flip(0)), module(crops.flip(0)))


def test_a_mixture_of_the_wrong_shape_is_refused(crops):
    state = d.FisherVector("pixels", 3).fit(crops).state_dict()
    with pytest.raises(ValueError, match="of the shapes"):
        d.FisherVector("pixels", 3).load_state_dict(state | {"axes": state["axes"][1:]})


def test_bad_input_is_named(crops):
    with pytest.raises(RuntimeError, match="not fitted"):
        d.BagOfWords()(crops)
    with pytest.raises(ValueError, match=r"\(N, 1 or 3, H, W\).*channels before the rows"):
        d.LBP()(crops.permute(0, 2, 3, 1))
    with pytest.raises(TypeError, match="uint8 or float"):
        d.LBP()(crops.long())
    with pytest.raises(ValueError, match="outside"):
        d.BagOfWords().fit(crops.float())
    with pytest.raises(ValueError, match="limit of 16,777,216"):
        d.RGBHistogram(64, grid=100)
    with pytest.raises(ValueError, match="color must be one of"):
        d.BagOfWords("grey")
    with pytest.raises(ValueError, match="grid must be one number or 2"):
        d.LBP((1, 2, 3))


def test_empty_inputs_and_single_numbers(crops):
    assert d.SIFT()(crops[:0], d.HarrisLaplace()(crops[:0])).shape == (0, 128)
    assert d.SIFT()((crops / 255).to(memory_format=torch.channels_last)[:0]).shape == (0, 128)
    assert d.describe_all([], crops) == []
    assert d.HSVHistogram(4, grid=1)(crops).shape == (8, 64)
