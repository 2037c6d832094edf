"""The language model: token ids in, logits for each next token out. One class serves every cell."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm

from textgen.models.cells import cell_name
from textgen.models.dropout import NO_DROPOUT, Dropout
from textgen.models.names import use_torch_names
from textgen.models.sizes import sizes_of
from textgen.models.state import State, map_state
from textgen.settings import Shape


class Network(nn.Module):
    """Embedding, recurrent layers, output layer.

    A tied network uses the embedding as its output layer too (Press and Wolf, 2017). A projection
    brings h to the embedding's size, and the embedding's rows are normalised on the way in, because
    they grow with the work that they do in the output.
    """

    def __init__(self, cell: type[nn.Module], vocabulary: int, shape: Shape) -> None:
        super().__init__()
        self.cell, self.shape, self.sizes = cell, shape, sizes_of(cell, vocabulary, shape)
        inputs = [shape.embedding] + [shape.hidden] * (shape.layers - 1)
        self.embedding = nn.Embedding(vocabulary, shape.embedding)
        self.recurrent = Recurrent(cell(size, shape.hidden) for size in inputs)
        if shape.tie:
            nn.init.normal_(self.embedding.weight, std=0.05)
            self.projection: nn.Module = nn.Linear(shape.hidden, shape.embedding, bias=False)
            self.output = nn.Linear(shape.embedding, vocabulary)
            self.output.weight = self.embedding.weight
        else:
            self.projection = nn.Identity()
            self.output = nn.Linear(shape.hidden, vocabulary)
        use_torch_names(self)  # in `state_dict`, so that `nn.LSTM` can load a checkpoint too

    def forward(
        self, ids: Tensor, state: State | None = None, dropout: Dropout = NO_DROPOUT
    ) -> tuple[Tensor, State]:
        """ids: [time, batch]. Returns the logits, and the state to pass in with the next ids.

        Training passes its own `dropout`, which has its own random generator.
        """
        if state is None:
            state = self.zero_state(batch=ids.shape[1])
        x = self.embed(ids)  # [time, batch, embedding]
        h, state = self.recurrent(x, state, dropout)  # [time, batch, hidden]
        logits = self.output(self.projection(dropout(h)))  # [time, batch, vocabulary]
        return logits, state

    def embed(self, ids: Tensor) -> Tensor:
        x = self.embedding(ids)
        return layer_norm(x, [self.shape.embedding]) if self.shape.tie else x

    def zero_state(self, batch: int) -> State:
        """The state before a text begins. A cell that keeps more than h has its own `zero_state`."""
        state: State = []
        for cell in self.recurrent:
            make_state = getattr(cell, "zero_state", None)
            state.append(make_state(batch) if make_state else torch.zeros(batch, self.shape.hidden))
        return map_state(lambda part: part.to(self.device), state)

    @property
    def name(self) -> str:
        return cell_name(self.cell)

    @property
    def device(self) -> torch.device:
        return self.embedding.weight.device


class Recurrent(nn.ModuleList):
    """One cell for each layer, each run along the whole window."""

    def forward(self, x: Tensor, state: State, dropout: Dropout = NO_DROPOUT) -> tuple[Tensor, State]:
        new_state = []
        for cell, cell_state in zip(self, state, strict=True):
            outputs = []
            for x_t in dropout(x):  # one time step: [batch, size]
                cell_state = cell(x_t, cell_state)
                outputs.append(cell_state[0] if isinstance(cell_state, tuple) else cell_state)
            x = torch.stack(outputs)  # this layer's h is the next layer's x
            new_state.append(cell_state)
        return x, new_state
