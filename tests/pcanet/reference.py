"""PCANet in float64 with NumPy and SciPy, written to be read: what every back end is held to."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.signal import correlate2d


def filtered(maps, bank):
    """Each map (channels, H, W) through each filter (channels, k1, k2)."""

    def correlate(channel, taps):
        padded = np.pad(channel, [(side // 2, side // 2) for side in taps.shape])
        return correlate2d(padded, taps, "valid")

    return [sum(map(correlate, one, taps))[None] for one in maps for taps in bank]


def banks_of(net):
    return [stage.bank().double().cpu().numpy() for stage in net.stages]


def moment(maps, size):
    patches = np.concatenate(
        [sliding_window_view(one, size, (1, 2)).reshape(len(one), -1, size[0] * size[1]) for one in maps], 1
    )
    patches = (patches - patches.mean(2, keepdims=True)).transpose(1, 0, 2).reshape(patches.shape[1], -1)
    return patches.T @ patches


def histograms(code, net):
    (height, width), (rows, columns) = code.shape, net.block_size
    down, across = (int((1 - net.block_overlap) * side + 0.5) for side in net.block_size)
    corners = [
        (y, x) for y in range(0, height - rows + 1, down) for x in range(0, width - columns + 1, across)
    ]
    bins = 2 ** net.filters[-1]
    blocks = [np.bincount(code[y : y + rows, x : x + columns].ravel(), minlength=bins) for y, x in corners]
    if not net.pyramid:
        return blocks
    cells = []
    for level in net.pyramid:
        pooled = np.zeros((level, level, bins), int)
        for (y, x), counts in zip(corners, blocks, strict=True):
            cell = int((y + rows / 2) * level / height), int((x + columns / 2) * level / width)
            pooled[cell] = np.maximum(pooled[cell], counts)
        cells += list(pooled.reshape(-1, bins))
    return cells


def counts(net, images):
    banks, bits = banks_of(net), net.filters[-1]
    rows = []
    for image in images.double().cpu().numpy():
        row = []
        for group, channels in enumerate(np.split(image, net.groups)):
            maps = [channels]
            for bank in banks:
                maps = filtered(maps, bank[group])
            signs = np.reshape(maps, (-1, bits, *image.shape[1:])) > 1e-5 * np.abs(channels).max()
            for code in np.tensordot(signs, 2 ** np.arange(bits), (1, 0)):
                row += histograms(code, net)
        rows.append(np.concatenate(row))
    return np.array(rows)
