"""The weights that training starts from."""

import torch
from torch import nn

from textgen.data.corpus import Corpus
from textgen.models.hardware import seeded
from textgen.models.network import Network
from textgen.settings import Learning, Shape

SMOOTHING = 0.1  # added to each token's count


@torch.no_grad()
def new_network(
    cell: type[nn.Module], shape: Shape, corpus: Corpus, settings: Learning, seed: int
) -> Network:
    """Each module draws its own weights. The output bias then makes the network a 1-gram model."""
    counts = torch.from_numpy(corpus.counts) + SMOOTHING
    with seeded(seed):
        network = Network(cell, len(counts), shape)
        for name, weight in network.named_parameters():
            if settings.orthogonal and name.endswith("weight_hh"):  # Saxe et al. (2014)
                for block in weight.split(shape.hidden):
                    nn.init.orthogonal_(block)
    network.output.bias.copy_((counts / counts.sum()).log())
    return network
