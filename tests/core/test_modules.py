"""What users do to any nn.Module, done to a PCANet and an SVM inside a parent."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

from pcanet_torch import LinearSVM, PCANet, use_backend
from pcanet_torch._core.memory import in_pieces

VARIANTS = [{}, {"pyramid": (2, 1), "normalize": "l2", "per_channel": False, "block_overlap": 0.5}]


def unfitted(**options):
    return nn.Sequential(PCANet(3, (3, 4), 5, 6, **options), LinearSVM())


@pytest.fixture
def images(device):
    return torch.rand(12, 3, 18, 18, generator=torch.Generator().manual_seed(0)).to(device)


def fitted(images, **options):
    model = unfitted(**options)
    model[1].fit(model[0].fit(images)(images), list("abc") * 4)
    return model


def test_copies_and_state_dicts_give_the_same_answers(images):
    model = fitted(images)
    fresh, assigned = unfitted().to(images.device), unfitted().to(images.device)
    fresh.load_state_dict(model.state_dict())
    assigned.load_state_dict(model.state_dict(), assign=True)
    assert assigned[1].weight.data_ptr() == model[1].weight.data_ptr()
    for other in fresh, assigned, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert torch.equal(other(images), model(images))
        assert list(other[1].classes_) == list("abc")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_cast_changes_only_the_type_of_outputs(images, dtype):
    model = fitted(images)
    scores = model(images)
    assert torch.equal(model.to(dtype)(images), scores.to(dtype))
    assert torch.equal(model.float()(images), scores)


@pytest.mark.parametrize("name", ["auto", "torch"])
def test_autocast_and_tf32_cost_no_precision_and_stay_as_they_were(images, name, monkeypatch):
    monkeypatch.setattr("pcanet_torch._core.precision.cpu_rounds_products", lambda: True)
    with use_backend(name):
        expected = fitted(images)(images)
        torch.set_float32_matmul_precision("medium")
        try:
            with torch.autocast(images.device.type), torch.inference_mode():
                torch.testing.assert_close(fitted(images)(images), expected)
            assert torch.get_float32_matmul_precision() == "medium" and torch.backends.cudnn.allow_tf32
        finally:
            torch.set_float32_matmul_precision("highest")


@pytest.mark.parametrize("options", VARIANTS)
def test_any_layout_and_an_empty_batch(images, options):
    model = fitted(images, **options)
    scores = model(images)
    model.to(memory_format=torch.channels_last)
    for same in (
        images.contiguous(memory_format=torch.channels_last),
        images.repeat_interleave(2, 3)[..., ::2],
    ):
        assert torch.equal(model(same), scores)
    assert model(images[:0]).shape == (0, 3)


# Before the test of threads: a fork just as a thread ends can inherit a locked MKL allocator.
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_inside_dataloader_workers(start):
    images = torch.rand(12, 3, 18, 18, generator=torch.Generator().manual_seed(0))
    model = fitted(images)
    loader = DataLoader(
        [images], None, collate_fn=model, num_workers=1, multiprocessing_context=start, timeout=120
    )
    torch.testing.assert_close(next(iter(loader)), model(images))


def test_several_threads_at_once(images):
    model = fitted(images)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(model, [images] * 16))
    assert all(torch.equal(scores, model(images)) for scores in found)


def test_a_head_trains_behind_it_and_no_gradient_passes_through(images):
    backbone = nn.Conv2d(3, 6, 3).to(images.device)
    net = PCANet(6, (4, 3), 3, 8, per_channel=False, normalize="l2").fit(backbone(images))
    model = nn.Sequential(backbone, net, nn.Linear(net.num_features(16, 16), 2).to(images.device))
    model(images).square().sum().backward()
    assert model[2].weight.grad.abs().sum() > 0
    assert backbone.weight.grad is None and not list(net.parameters())


def test_operators_pass_opcheck(images):
    net, svm = fitted(images)
    banks = [stage.bank() for stage in net.stages]
    operators = torch.ops.pcanet_torch
    for operator, arguments in [
        (operators.pcanet_features, (images, banks, [6, 6], [3, 3], [2], "sqrt", torch.float32)),
        (operators.svm_scores, (net.counts(images), svm.weight, svm.scale, svm.bias)),
    ]:
        assert set(torch.library.opcheck(operator, arguments).values()) == {"SUCCESS"}


def test_compile_and_export_with_a_dynamic_batch(images):
    model = fitted(images)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    exported = torch.export.export(
        model, (images,), dynamic_shapes=({0: torch.export.Dim("batch")},)
    ).module()
    for some in images, images[:5]:
        assert torch.equal(compiled(some), model(some)) and torch.equal(exported(some), model(some))


@pytest.mark.parametrize("options", VARIANTS)
def test_onnx_gives_the_same_answers(options):
    runtime = pytest.importorskip("onnxruntime")
    images = torch.rand(12, 3, 18, 18, generator=torch.Generator().manual_seed(0))
    model = fitted(images, **options).eval()
    program = torch.onnx.export(model, (images,), dynamic_shapes=({0: "batch"},), verbose=False)
    session = runtime.InferenceSession(program.model_proto.SerializeToString())
    (scores,) = session.run(None, {session.get_inputs()[0].name: images[:5].numpy()})
    torch.testing.assert_close(torch.from_numpy(scores), model(images[:5]))


@pytest.mark.cuda
@pytest.mark.parametrize("options", VARIANTS)
def test_forward_is_captured_in_a_cuda_graph(options):
    images = torch.rand(12, 3, 18, 18, device="cuda")
    model = fitted(images, **options)
    expected, graph = model(images.flip(0)), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        scores = model(images)
    images.copy_(images.flip(0))
    graph.replay()
    assert torch.equal(scores, expected)


def test_work_goes_in_smaller_pieces_when_memory_runs_short():
    done = []

    def work(piece):
        if piece.stop - piece.start > 3:
            raise torch.OutOfMemoryError
        done.extend(range(20)[piece])

    in_pieces(work, 20, 1, torch.device("cpu"))
    assert done == list(range(20))
