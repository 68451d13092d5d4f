"""The report's figures of the PCANets: their filters, and one image's way through the stages."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._io.report import Report
from ..pcanet.features import THRESHOLD
from ..pcanet.network import PCANet
from .recipes import CHANNELS, View


def draw_filters(report: Report, net: PCANet, view: View) -> None:
    """Add a figure of each stage's filters."""
    rows = f" Three rows are {', '.join(CHANNELS[view.colors])}." if view.shape[0] > 1 else ""
    with report.figure(f"Filter banks, leading filter first.{rows}", (9, 1 + view.shape[0] / 3)) as figure:
        for depth, (axes, stage) in enumerate(
            zip(figure.subplots(1, len(net.stages)), net.stages, strict=True)
        ):
            bank = stage.bank().transpose(1, 2).flatten(0, 1)
            _show(axes, bank / bank.abs().amax((0, 2, 3), keepdim=True), f"Stage {depth + 1}")


def draw_stages(report: Report, net: PCANet, view: View, image: Tensor, species: str) -> None:
    """Add a figure of one image's maps, bits and codes. Of separate channels it follows the luminance."""
    first = net.stages[0](image)
    maps = first.unflatten(1, (net.groups, -1))[0, -1]
    responses = net.stages[1](first).unflatten(1, (net.groups, len(maps), -1))[0, -1]
    bits = responses > THRESHOLD * image.unflatten(1, (net.groups, -1))[0, -1].abs().max()
    codes = (bits * 2 ** torch.arange(bits.shape[1], device=bits.device)[:, None, None]).sum(1)
    counts = net.counts(image).view(net.groups, len(maps), -1, 2 ** bits.shape[1])[-1, 0].sum(0)
    followed = ", following its luminance" if net.groups > 1 else ""
    with report.figure(f"An image of {species} on its way through{followed}.", (9, 8.5)) as figure:
        panels = figure.subplots(6, 1, height_ratios=[1.4, 1, 1, 1, 1, 0.8])
        _show(panels[0], _stretched(image), f"Input: {', '.join(CHANNELS[view.colors])}", "gray", 0)
        _show(panels[1], _signed(maps)[None], "Stage 1: a map per filter")
        _show(panels[2], _signed(responses[0])[None], "Stage 2, on the first map")
        _show(panels[3], bits[:1].float(), "Their signs: one bit each", "gray", 0)
        _show(panels[4], _stretched(codes[None].float()), "The bits as one code, for every map", "viridis", 0)
        panels[5].bar(range(len(counts)), counts.tolist(), width=1, log=True)
        panels[5].set(title="The first map's codes, counted over all blocks", xlim=(-1, len(counts)))


def _signed(maps: Tensor) -> Tensor:
    return (maps / (3 * maps.std((1, 2), keepdim=True) + 1e-12)).clamp(-1, 1)


def _stretched(tiles: Tensor) -> Tensor:
    tiles = tiles - tiles.amin((2, 3), keepdim=True)
    return tiles / (tiles.amax((2, 3), keepdim=True) + 1e-12)


def _show(axes: Any, tiles: Tensor, title: str, colors: str = "RdBu_r", low: float = -1) -> None:
    """Draw `(rows, columns, H, W)` tiles with gaps between them."""
    gap = 1 + tiles.shape[-1] // 25
    sheet = pad(tiles, (0, gap, 0, gap), value=torch.nan).transpose(1, 2).flatten(2).flatten(0, 1)
    axes.imshow(sheet[:-gap, :-gap].cpu().numpy(), cmap=colors, vmin=low, vmax=1, interpolation="nearest")
    axes.set_title(title)
    axes.set_axis_off()
