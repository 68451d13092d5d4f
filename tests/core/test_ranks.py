"""Two ranks on gloo, with uneven shards, against one process. torchrun runs this file as its script."""

import os
import subprocess
import sys
from unittest.mock import patch

import torch

from pcanet_torch import LinearSVM, PCANet, across_ranks
from pcanet_torch.svm import classifier, dual, hessians
from pcanet_torch.svm.solver import solve


def fit_everything(shard):
    generator = torch.Generator().manual_seed(0)
    images = torch.rand(90, 2, 12, 12, generator=generator).cumsum(2)
    labels, folds = torch.arange(90) // 30, torch.arange(90) % 2
    net = PCANet(2, (2, 4), 3, 6).fit(images[shard])
    results = [stage.weight for stage in net.stages]
    wide = torch.randint(0, 9, (90, 301), generator=generator, dtype=torch.uint8)
    for features in wide, wide / 7, wide[:, :10]:
        svm = LinearSVM(fit_intercept=True, tol=1e-9).fit(features[shard], labels[shard], folds=folds[shard])
        held_out = torch.zeros(90, 3)
        held_out[shard] = svm.held_out_
        results += [svm(features), held_out[70:]]
    weights = 1 + torch.arange(90) % 4
    for features in wide, wide[:, :10] * 1.0:
        results.append(LinearSVM(tol=1e-9).fit(features[shard], labels[shard], weights[shard])(features))
    return [*results, LinearSVM(tol=1e-9).fit(wide[shard], labels[shard] == 1).coef_]


def table_widths(shard):
    """Return how many rows the solver's targets and outputs have, for tall features and for wide ones."""
    widths = []

    def watched(matrix, problems):
        solution = solve(matrix, problems)
        widths.extend([problems.targets.shape[1], solution.outputs.shape[1]])
        return solution

    features = torch.eye(3).repeat(30, 40) + torch.eye(90, 120)
    with patch.object(classifier, "solve", watched):
        for columns in 3, 120:
            LinearSVM().fit(features[shard, :columns], (torch.arange(90) % 3)[shard])
    return widths


def test_two_ranks_fit_what_one_process_does(tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else None
    subprocess.run(
        [*launch, "--nproc-per-node=2", __file__, tmp_path], check=True, timeout=300, env=environment
    )
    expected = fit_everything(slice(None))
    runs, widths = torch.load(tmp_path / "rank1.pt")
    assert widths == [40] * 4
    for found in runs:
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    if rank:  # as on another processor
        hessians.product = lambda left, right: left @ right.T * (1 + 1e-3 * torch.arange(len(right)).sin())
    with across_ranks():
        runs = [fit_everything([slice(cut), slice(cut, None)][rank]) for cut in (25, 0)]
        dual.first_working_size = lambda rows, problems: 40
        hessians._SMALL = 0
        runs.append(fit_everything([slice(50), slice(50, None)][rank]))
        widths = table_widths([slice(50), slice(50, None)][rank])
    torch.save((runs, widths), f"{sys.argv[1]}/rank{rank}.pt")
    torch.distributed.destroy_process_group()
